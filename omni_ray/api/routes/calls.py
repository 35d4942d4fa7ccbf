"""The calls route."""

from fastapi import APIRouter

router = APIRouter()
