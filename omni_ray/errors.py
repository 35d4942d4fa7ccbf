"""The errors that omni-ray raises, each with its HTTP status and OpenAI error code."""

import errno
from typing import Any

ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


class OmniError(Exception):
    status = 500
    code = "internal_error"
    retryable = True  # False tells a client that the same request would fail again
    retry_after: int | None = None  # seconds, if the error knows how long to wait

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param

    @property
    def reason(self) -> str:
        """The message without its field's name in front."""
        return self.message.removeprefix(f"{self.param}: ")


class ConfigError(OmniError):
    """The config, or a checkpoint that it names, cannot be served."""

    code = "bad_config"


class InvalidRequest(OmniError):
    status = 400
    code = "invalid_request"


class ContextTooLong(InvalidRequest):
    code = "context_length_exceeded"


class Unauthorized(OmniError):
    status = 401
    code = "invalid_api_key"


class Forbidden(OmniError):
    status = 403
    code = "origin_not_allowed"


class UnknownModel(OmniError):
    status = 404
    code = "model_not_found"


class UnknownVoice(OmniError):
    status = 404
    code = "voice_not_found"


class UnknownCall(OmniError):
    status = 404
    code = "call_not_found"


class VoiceExists(OmniError):
    status = 409
    code = "voice_exists"


class TooLarge(OmniError):
    status = 413
    code = "too_large"


class ClientStalled(OmniError):
    """The client neither sends, reads nor leaves."""

    status = 408
    code = "client_stalled"


class Overloaded(OmniError):
    status = 429
    code = "overloaded"


class Loading(OmniError):
    """The server has not finished starting."""

    status = 503
    code = "loading"


class ShuttingDown(OmniError):
    """The server is draining: it refused the request, or cut it at the deadline."""

    status = 503
    code = "shutting_down"


class TemporaryFolderFull(OmniError):
    """There is no room for an upload, or for its decoded audio."""

    status = 503
    code = "temporary_folder_full"
    retry_after = 10


class BadPayload(OmniError):
    """A stage was sent a payload that lacks a field, or holds the wrong type."""

    code = "bad_payload"


class MissingConditioning(BadPayload):
    """A stage that needs a voice's features was not sent them."""

    code = "missing_conditioning"


class StoreFailed(OmniError):
    """The voice store cannot be reached, or one of its files cannot be read."""

    status = 503
    code = "voice_store_failed"


class StageFailed(OmniError):
    """A stage's model raised."""

    code = "stage_failed"


class NoAudio(OmniError):
    """A reply that was to be spoken has text, and no audio."""

    code = "no_audio"


class FallenBehind(OmniError):
    """A duplex model is slower than its audio comes."""

    status = 503
    code = "model_behind"


class StageLost(OmniError):
    """The replica that ran a call died."""

    status = 503
    code = "stage_lost"


class StageSilent(StageLost):
    """The replica stopped answering, so its whole node may be gone."""


class GivenUp(StageLost):
    """The request lost one replica after another, and may be what killed them."""

    status = 500
    code = "request_given_up"
    retryable = False


class StageUnavailable(OmniError):
    """The stage has no replica, and waiting will not bring one."""

    status = 503
    code = "stage_unavailable"


class ModelNotLoaded(OmniError):
    """A rolling update has reached the gateway, and not yet the replica that it called."""

    status = 503
    code = "model_not_loaded"


class ModelRemoved(ModelNotLoaded):
    """A rolling update has taken the model from a replica, and the gateway is from before."""

    code = "model_removed"


class ReferenceLost(OmniError):
    """A tensor vanished from the object store before its reader fetched it."""

    status = 503
    code = "reference_lost"


class StageTimeout(OmniError):
    status = 503
    code = "stage_timeout"


# The upstream is the server that runs a remote model.


class UpstreamFailed(OmniError):
    """The upstream reported an error of its own."""

    status = 502
    code = "upstream_failed"


class UpstreamRejected(InvalidRequest):
    """The upstream found the request at fault."""

    code = "upstream_rejected"


class UpstreamRateLimited(Overloaded):
    code = "upstream_rate_limited"


class UpstreamAuthFailed(UpstreamFailed):
    """The upstream refused our key. It is no 401, since the client's own key is good."""

    code = "upstream_auth_failed"
    retryable = False


class UpstreamNotFound(UpstreamFailed):
    """The config's address or model is not the upstream's."""

    code = "upstream_not_found"
    retryable = False


class UpstreamUnavailable(UpstreamFailed):
    status = 503
    code = "upstream_unavailable"


class UpstreamTimeout(UpstreamFailed):
    status = 504
    code = "upstream_timeout"


class UpstreamCut(UpstreamFailed):
    """The upstream's stream ended before its reply did."""

    code = "upstream_cut"


class UpstreamBadReply(UpstreamFailed):
    """The upstream's reply is malformed, too large, or not of the kind that was asked for."""

    code = "upstream_bad_reply"


class ReplyLost(OmniError):
    """A replica died in mid-reply, and the upstream did not take up what had been said."""

    status = 503
    code = "reply_lost"


def error_body(error: OmniError) -> dict[str, Any]:
    """An error as JSON, in OpenAI's shape."""
    usual = "server_error" if error.status >= 500 else "invalid_request_error"
    kind = ERROR_TYPES.get(error.status, usual)
    detail = {"message": error.message, "type": kind, "param": error.param, "code": error.code}
    return {"error": detail}


def known_error(cause: Exception) -> OmniError | None:
    """What a gateway may tell its client about an exception. None means that it is our bug."""
    if isinstance(cause, OmniError):
        return cause
    # Besides the voice store, which has its own error, a gateway writes only temporary files.
    if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
        return TemporaryFolderFull("the server's temporary folder (TMPDIR) is full")
    return None
