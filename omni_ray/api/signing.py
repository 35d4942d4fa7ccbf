"""Signed ids that carry their own content, so that any gateway replica can read them."""

import hmac
import time
import zlib

import itsdangerous
from itsdangerous import base64_decode, base64_encode, want_bytes

from omni_ray.errors import InvalidRequest


class _HexSigner(itsdangerous.Signer):
    """Signs in 32 hex digits, not base64: gateways of every release read each other's ids."""

    def get_signature(self, value: str | bytes) -> bytes:
        digest = self.algorithm.get_signature(self.derive_key(), want_bytes(value))
        return digest.hex()[:32].encode()

    def verify_signature(self, value: str | bytes, sig: str | bytes) -> bool:
        return hmac.compare_digest(want_bytes(sig), self.get_signature(value))


class Signer:
    """Makes and verifies `KIND_EXPIRY.CONTENT.SIGNATURE`. The content is not encrypted."""

    def __init__(self, secret: str) -> None:
        self._signer = _HexSigner(secret, key_derivation="none", digest_method="sha256")

    def seal(self, kind: str, text: str, expires_at: int) -> str:
        content = base64_encode(zlib.compress(text.encode())).decode()
        return self._signer.sign(f"{kind}_{expires_at}.{content}").decode()

    def fingerprint(self, secret: bytes) -> str:
        """Identifies a secret to the gateways, and tells anyone else nothing about it."""
        return self._signer.get_signature(b"fingerprint:" + secret).decode()

    def open(self, kind: str, sealed: str, param: str) -> str:
        """The text that was sealed. An error blames the request's field `param`."""
        if not (self._signer.validate(sealed) and sealed.startswith(f"{kind}_")):
            problem = f"this {kind} id is not from this server, or its key changed"
            raise InvalidRequest(problem, param)
        expires_at, content, _ = sealed.removeprefix(f"{kind}_").split(".")
        if int(expires_at) < time.time():
            raise InvalidRequest(f"this {kind} id has expired", param)
        return zlib.decompress(base64_decode(content)).decode()
