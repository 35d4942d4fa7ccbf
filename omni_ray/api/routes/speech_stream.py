"""The speech_stream route."""

from fastapi import APIRouter

router = APIRouter()
