"""The messages route."""

from fastapi import APIRouter

router = APIRouter()
