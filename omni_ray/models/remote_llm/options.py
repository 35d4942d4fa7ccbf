"""The options of a remote LLM."""

import re
from typing import Any, Literal

import httpx2
from pydantic import JsonValue, field_validator

from omni_ray.config import Count, Name, Seconds, Settings

ROUTE = "/chat/completions"
SECRET_PARAMETER = re.compile("key|token|secret|password|auth|sig", re.IGNORECASE)
OWN_FIELDS = ("model", "messages", "stream", "n", "tools", "tool_choice", "response_format")


class RemoteOptions(Settings):
    """A config is pickled and shown by Ray, so it holds no key, and no refusal quotes its value."""

    base_url: Name
    api_key_env: Name | None = None
    connect_seconds: Seconds = 10
    timeout_seconds: Seconds = 60  # for the first token, and between tokens
    extra_body: dict[str, JsonValue] = {}  # defaults for each request; null leaves a field out
    resume: Literal["replay", "continue"] = "replay"
    context: Count | None = None  # tokens
    reasoning_end: Name | None = None  # the mark that closes a think block that the prompt opens

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, value: str) -> str:
        try:
            url = httpx2.URL(value)
            is_valid = url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16
        except (httpx2.InvalidURL, UnicodeError):
            is_valid = False
        if not is_valid:
            raise ValueError("it must be an address such as http://127.0.0.1:8080/v1")
        if "@" in value.partition("?")[0].replace("/@", "") or any(
            map(SECRET_PARAMETER.search, url.params)
        ):
            raise ValueError("it may hold no credentials; name the key's variable in api_key_env")
        return value

    @field_validator("api_key_env")
    @classmethod
    def _check_variable(cls, name: str | None) -> str | None:
        # Capitals only, which tells a name from a key that was pasted in its place.
        if name and not re.fullmatch("[A-Z_][A-Z0-9_]*", name):
            raise ValueError("it must be a variable's name in capitals, such as LLM_API_KEY")
        return name

    @field_validator("extra_body")
    @classmethod
    def _check_body(cls, body: dict[str, Any]) -> dict[str, Any]:
        if taken := [field for field in OWN_FIELDS if field in body]:
            raise ValueError(f"only a request can set {', '.join(taken)}")
        return body

    @property
    def url(self) -> httpx2.URL:
        """The chat route's address. `base_url` may end in a slash, or in the route itself."""
        base = httpx2.URL(self.base_url)
        path, mark, query = base.raw_path.decode().partition("?")
        path = path.rstrip("/").removesuffix(ROUTE) + ROUTE
        return base.copy_with(raw_path=(path + mark + query).encode())
