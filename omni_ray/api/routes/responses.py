"""The responses route."""

from fastapi import APIRouter

router = APIRouter()
