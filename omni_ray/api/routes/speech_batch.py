"""The speech_batch route."""

from fastapi import APIRouter

router = APIRouter()
