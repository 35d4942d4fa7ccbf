"""Ids that carry their own content, so that any gateway replica can read them."""

import base64
import hmac
import time
import zlib

from omni_ray.errors import InvalidRequest


class Signer:
    def __init__(self, secret: str) -> None:
        self._key = secret.encode()

    def seal(self, kind: str, text: str, expires_at: int) -> str:
        content = base64.urlsafe_b64encode(zlib.compress(text.encode())).decode().rstrip("=")
        body = f"{kind}_{expires_at}.{content}"
        return f"{body}.{self._signature(body)}"

    def open(self, kind: str, sealed: str, param: str) -> str:
        body, _, signature = sealed.rpartition(".")
        genuine = hmac.compare_digest(signature.encode(), self._signature(body).encode())
        if not genuine or not body.startswith(f"{kind}_"):
            raise InvalidRequest(
                f"this {kind} id is not from this server, or its key changed", param
            )
        expires_at, content = body.removeprefix(f"{kind}_").split(".")
        if int(expires_at) < time.time():
            raise InvalidRequest(f"this {kind} id has expired", param)
        return zlib.decompress(base64.urlsafe_b64decode(content + "==")).decode()

    def _signature(self, body: str) -> str:
        return hmac.new(self._key, body.encode(), "sha256").hexdigest()[:32]
