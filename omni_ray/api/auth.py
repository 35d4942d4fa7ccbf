"""Authentication by API key or Realtime client secret, and the check of a page's origin."""

import hashlib
import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Scope

from omni_ray.api.service import Service
from omni_ray.errors import Forbidden, InvalidRequest, Unauthorized

SECRET_KIND = "ek"
# A browser cannot set a socket's headers, so it offers its key as a subprotocol.
KEY_PROTOCOL = "openai-insecure-api-key."


class Authenticator:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._keys = [_digest(key) for key in service.api_keys]  # with none, no client needs one

    def check_request(self, headers: Headers) -> None:
        if self._keys and not self._is_api_key(_bearer(headers)):
            raise Unauthorized("send a valid API key as `Authorization: Bearer KEY`")

    def check_socket(self, scope: Scope) -> str | None:
        """Authenticate a WebSocket. Returns the content of its client secret, if it sent one."""
        headers = Headers(scope=scope)
        self.check_origin(headers)
        offered = (p for p in scope.get("subprotocols", ()) if p.startswith(KEY_PROTOCOL))
        key = _bearer(headers) or next(offered, "").removeprefix(KEY_PROTOCOL)
        if self._is_api_key(key):
            return None
        if key.startswith(f"{SECRET_KIND}_"):
            try:
                return self._service.signer.open(SECRET_KIND, key, "key")
            except InvalidRequest:
                raise Unauthorized("the client secret has expired, or is not ours") from None
        if self._keys:
            raise Unauthorized("send a valid API key or client secret")
        return None

    def _is_api_key(self, key: str) -> bool:
        # In constant time: digests hide the length, and every key is compared.
        offered = _digest(key)
        matches = [hmac.compare_digest(offered, known) for known in self._keys]
        return any(matches)

    def check_origin(self, headers: Headers) -> None:
        """Refuse a foreign page. CORS does not cover WebSockets, or the sending of a form."""
        origin, allowed = headers.get("origin"), self._service.args.cors_origins
        if origin is None or origin in allowed or "*" in allowed:
            return
        try:
            same_origin = urlsplit(origin.lower()).netloc == headers.get("host", "-").lower()
        except ValueError:
            same_origin = False
        if not same_origin:
            raise Forbidden("this page's origin is not among the server's `cors_origins`")


def _bearer(headers: Headers) -> str:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
