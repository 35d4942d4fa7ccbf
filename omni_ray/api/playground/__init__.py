"""GET /, a page for trying the server. Its files lie beside this one."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

router = APIRouter(include_in_schema=False)
# Not from the system's table, which may call a script plain text.
TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
FILES = {path.name: path for path in Path(__file__).parent.iterdir() if path.suffix in TYPES}
HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


@router.api_route("/", methods=["GET", "HEAD"])
def page() -> Response:
    return file("index.html")


@router.get("/playground/{name}")
def file(name: str) -> Response:
    if not (path := FILES.get(name)):
        raise HTTPException(404)
    return Response(path.read_bytes(), headers=HEADERS, media_type=TYPES[path.suffix])
