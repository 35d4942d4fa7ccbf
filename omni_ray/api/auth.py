"""Authentication by API key or Realtime client secret, and the check of a page's origin."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Scope

from omni_ray.api.keys import ClientKey
from omni_ray.api.service import Service
from omni_ray.errors import Forbidden, InvalidRequest, Unauthorized

SECRET_KIND = "ek"
KEY_HEADER = "x-api-key"  # Anthropic's
MADE_BY = "made_by"  # beside a client secret's session settings: its API key's fingerprint
# A browser cannot set a socket's headers, so it offers its key as a subprotocol.
KEY_PROTOCOL = "openai-insecure-api-key."


class Authenticator:
    """Finds a client's key. That is None only on a server without keys."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._keys = service.keys

    def check_request(self, headers: Headers) -> ClientKey | None:
        key = self._keys.find(_bearer(headers)) or self._keys.find(headers.get(KEY_HEADER, ""))
        if self._keys.required and not key:
            raise Unauthorized("send a valid API key as `Authorization: Bearer KEY` or `x-api-key`")
        return key

    def check_socket(
        self, scope: Scope, takes_secret: bool = True
    ) -> tuple[ClientKey | None, str | None]:
        """A socket's or call's key, and the settings in its client secret, if it sent one."""
        headers = Headers(scope=scope)
        self.check_origin(headers)
        offered = (p for p in scope.get("subprotocols", ()) if p.startswith(KEY_PROTOCOL))
        value = _bearer(headers) or headers.get(KEY_HEADER, "")
        value = value or next(offered, "").removeprefix(KEY_PROTOCOL)
        if key := self._keys.find(value):
            return key, None
        if takes_secret and value.startswith(f"{SECRET_KIND}_"):
            return self._open_secret(value)
        if self._keys.required:
            raise Unauthorized(f"send a valid API key{' or client secret' if takes_secret else ''}")
        return None, None

    def make_secret(
        self, key: ClientKey | None, session: Mapping[str, Any], expires_at: int
    ) -> str:
        """A client secret, which stands for this key for as long as both are valid."""
        signer = self._service.signer
        maker = {MADE_BY: signer.fingerprint(key.digest)} if key else {}
        return signer.seal(SECRET_KIND, json.dumps({**session, **maker}), expires_at)

    def _open_secret(self, secret: str) -> tuple[ClientKey | None, str]:
        signer = self._service.signer
        try:
            session = json.loads(signer.open(SECRET_KIND, secret, "key"))
        except InvalidRequest:
            raise Unauthorized("the client secret has expired, or is not ours") from None
        maker, keys = session.pop(MADE_BY, None), self._keys.keys.values()
        key = next((key for key in keys if signer.fingerprint(key.digest) == maker), None)
        if self._keys.required and not key:
            raise Unauthorized("the API key that made this client secret is not valid")
        return key, json.dumps(session)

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
