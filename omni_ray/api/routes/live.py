"""The live route."""

from fastapi import APIRouter

router = APIRouter()
