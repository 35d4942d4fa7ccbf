"""Requests to the Hugging Face hub: retries with backoff, and failures in plain words."""

import logging
import math
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import httpx2
import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]
from tqdm import tqdm

from omni_ray.errors import ConfigError

logger = logging.getLogger(__name__)
T = TypeVar("T")
HUB_ERRORS = (OSError, httpx2.HTTPError, errors.EntryNotFoundError)
RETRY_SECONDS = 300  # the window of the hub's rate limits
FIRST_WAIT, LONGEST_WAIT = 1.0, 20.0
_in_our_request = ContextVar("in_our_request", default=False)
_may_retry = ContextVar("may_retry", default=True)


class HubFailure(Exception):
    """The hub did not give what was asked for. The text says why."""


class _TransientStatus(Exception):
    """A 408, 429 or 5xx. It is none of huggingface_hub's errors, so the library lets it pass."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"it answered {response.status_code} {response.reason_phrase}".strip())
        self.wait = _requested_wait(response.headers)


@dataclass(frozen=True)
class Listing:
    """A commit, and the names of its files."""

    commit: str
    files: frozenset[str]


def list_files(name: str, revision: str | None, retry_for: float, timeout: float) -> Listing:
    """Resolve a revision and list its files, in one request so that the two agree."""
    api = huggingface_hub.HfApi()
    request = partial(api.model_info, name, revision=revision, timeout=timeout)
    info = _with_retries(request, name, retry_for)
    if not info.sha:
        raise HubFailure("its answer names no commit; check HF_ENDPOINT")
    return Listing(info.sha, frozenset(file.rfilename for file in info.siblings or ()))


def download(name: str, commit: str, file: str, replace: bool = False) -> Path:
    def request() -> str:
        bar = None if sys.stderr.isatty() else _LoggedProgress
        return huggingface_hub.hf_hub_download(
            name, file, revision=commit, force_download=replace, tqdm_class=bar
        )

    logger.info("Downloading %s from %s", file, name)
    return Path(_with_retries(request, name, retry_seconds()))


def file_hash(name: str, commit: str, file: str) -> str | None:
    """The hub's hash of a file, which is its ETag. It asks once."""
    url = huggingface_hub.hf_hub_url(name, file, revision=commit)
    request = partial(huggingface_hub.get_hf_file_metadata, url, timeout=5)
    return _with_retries(request, name, 0).etag


@contextmanager
def without_retries() -> Iterator[None]:
    """For files that can be done without: within this, a request's first failure is final."""
    token = _may_retry.set(False)
    try:
        yield
    finally:
        _may_retry.reset(token)


def retry_seconds() -> float:
    if not _may_retry.get():
        return 0
    text = os.environ.get("OMNI_RAY_HUB_RETRY_SECONDS") or RETRY_SECONDS
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ConfigError(f"OMNI_RAY_HUB_RETRY_SECONDS must be a number of seconds, and it is '{text}'")


def _with_retries(request: Callable[[], T], name: str, seconds: float) -> T:
    """Repeat a request for up to `seconds` after its first failure, if that may pass."""
    deadline, backoff = math.inf, FIRST_WAIT
    while True:
        try:
            return _attempt(request)
        except errors.HFValidationError:
            raise
        # Xet, the hub's transport for large files, raises a RuntimeError after retries of its own.
        except (_TransientStatus, RuntimeError, ValueError, *HUB_ERRORS) as raised:
            error = _unwrapped(raised)
        reason = _reason(error)
        if not _may_pass(error):
            raise HubFailure(reason)
        deadline = min(deadline, time.monotonic() + seconds)
        asked = error.wait if isinstance(error, _TransientStatus) else 0
        if asked > (left := deadline - time.monotonic()) and asked:
            raise HubFailure(f"{reason}, and asks for a wait of {asked:.0f} s")
        if left <= 0:
            raise HubFailure(reason + f", and still after {seconds:g} s" * bool(seconds))
        # The jitter keeps replicas that were refused together from coming back together.
        wait = min(max(asked, backoff) * random.uniform(1, 1.25), left)
        logger.warning("The hub did not give '%s': %s. Trying again in %.0f s", name, reason, wait)
        time.sleep(wait)
        backoff = min(2 * backoff, LONGEST_WAIT)


def _attempt(request: Callable[[], T]) -> T:
    """One try. huggingface_hub retries only some requests, and those with no deadline."""
    hooks = huggingface_hub.get_session().event_hooks["response"]
    if _raise_if_transient not in hooks:
        hooks.append(_raise_if_transient)
    token = _in_our_request.set(True)
    try:
        return request()
    finally:
        _in_our_request.reset(token)


def _raise_if_transient(response: httpx2.Response) -> None:
    if _in_our_request.get() and (response.status_code in (408, 429) or response.is_server_error):
        raise _TransientStatus(response)


def _requested_wait(headers: httpx2.Headers) -> float:
    """The seconds in `Retry-After`, which may be a date, or in the hub's own `RateLimit`."""
    if (text := headers.get("retry-after", "").strip()).isdecimal():
        return float(text)
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(text).timestamp() - time.time(), 0.0)
    limit = parse_ratelimit_headers(headers)
    return limit.reset_in_seconds if limit and not limit.remaining else 0


def _unwrapped(error: BaseException) -> BaseException:
    """huggingface_hub reports many a failed request as a file that the cache lacks."""
    is_wrapper = isinstance(error, errors.LocalEntryNotFoundError) or type(error) is ValueError
    return error.__cause__ if is_wrapper and error.__cause__ else error


def _may_pass(error: BaseException) -> bool:
    """A machine that cannot connect at all is most likely offline, and is told so at once."""
    cut = httpx2.ReadTimeout, httpx2.ReadError, httpx2.RemoteProtocolError
    return isinstance(error, (_TransientStatus, *cut))


def _reason(error: BaseException) -> str:
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set"
    if isinstance(error, errors.RevisionNotFoundError):
        return "it has no such `revision`"
    if isinstance(error, errors.GatedRepoError):
        return "the model is gated; set HF_TOKEN to the token of an account that has been let in"
    if isinstance(error, errors.RepositoryNotFoundError):  # which a private model gives too
        return "it has no such model, or the model needs HF_TOKEN"
    if isinstance(error, errors.HfHubHTTPError):
        answer = f"it answered {error.response.status_code} {error.response.reason_phrase}".strip()
        is_refusal = error.response.status_code in (401, 403)
        return answer + "; check that HF_TOKEN is set, and may read the model" * is_refusal
    text = (str(error).strip() or type(error).__name__).splitlines()[0]
    if isinstance(error, httpx2.TransportError):
        return f"the connection to it failed ({text})"
    if isinstance(error, ValueError):
        return f"its answer cannot be read ({text}); check HF_ENDPOINT and any proxy"
    return text


class _LoggedProgress(tqdm):  # type: ignore[misc]
    """Progress as log lines: Ray forwards no line that has not ended."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self._logged = time.monotonic()
        options.pop("name", None)
        super().__init__(*args, **{**options, "disable": False, "leave": False})

    def display(self, *args: Any, **options: Any) -> None:
        if self.total and time.monotonic() - self._logged > 2:
            self._logged = time.monotonic()
            logger.info("%s: %.0f of %.0f MB", self.desc, self.n / 1e6, self.total / 1e6)
