"""Who may call: API keys, client secrets, and the origins of pages."""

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
        self._keys = [_digest(key) for key in service.api_keys]

    def check_request(self, headers: Headers) -> None:
        if self._keys and not self._knows(_bearer(headers)):
            raise Unauthorized("send a valid API key as `Authorization: Bearer KEY`")

    def check_socket(self, scope: Scope) -> str | None:
        """What a client secret holds, if one was sent."""
        headers = Headers(scope=scope)
        self.check_origin(headers)
        offered = (p for p in scope.get("subprotocols", ()) if p.startswith(KEY_PROTOCOL))
        key = _bearer(headers) or next(offered, "").removeprefix(KEY_PROTOCOL)
        if self._knows(key):
            return None
        if key.startswith(f"{SECRET_KIND}_"):
            try:
                return self._service.signer.open(SECRET_KIND, key, "key")
            except InvalidRequest:
                raise Unauthorized("the client secret has expired, or is not ours") from None
        if self._keys:
            raise Unauthorized("send a valid API key or client secret")
        return None

    def _knows(self, key: str) -> bool:
        # Digests hide the length, and a sum looks at every key.
        offered = _digest(key)
        return bool(sum(hmac.compare_digest(offered, known) for known in self._keys))

    def check_origin(self, headers: Headers) -> None:
        """Browsers do not apply CORS to sockets, and any page can send a form."""
        origin, allowed = headers.get("origin"), self._service.args.cors_origins
        if origin is None or origin in allowed or "*" in allowed:
            return
        try:
            own = urlsplit(origin.lower()).netloc == headers.get("host", "-").lower()
        except ValueError:
            own = False
        if not own:
            raise Forbidden("this page's origin is not among the server's `cors_origins`")


def _bearer(headers: Headers) -> str:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
