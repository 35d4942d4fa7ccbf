"""Checks a client's SDP offer before any socket is opened for it."""

from aiortc import RTCSessionDescription
from aiortc.sdp import SessionDescription

from omni_ray.errors import InvalidRequest

MOST_CANDIDATES = 32
OPUS = "audio/opus"


def checked_offer(sdp: str, keep_candidates: bool) -> RTCSessionDescription:
    """The offer to answer.

    Without its candidates, the server sends packets only to an address that has sent it a valid
    connectivity check, so a client cannot aim it at another host. A server behind a NAT needs them.
    """
    try:
        offer = SessionDescription.parse(sdp)
    except Exception:  # the parser has no error of its own
        raise InvalidRequest("the offer is not valid SDP", "sdp") from None
    kinds = sorted(media.kind for media in offer.media)
    if kinds not in (["audio"], ["application", "audio"]):
        problem = (
            "the offer must be SDP with one audio track, at most one data section, and no video"
        )
        raise InvalidRequest(problem, "sdp")
    for media in offer.media:
        codecs = (codec.mimeType.lower() for codec in media.rtp.codecs)
        if media.kind == "audio" and OPUS not in codecs:
            raise InvalidRequest("the offer's audio must allow Opus", "sdp")
        has_keys = media.dtls and media.dtls.fingerprints and media.ice and media.ice.password
        if not has_keys:
            raise InvalidRequest("the offer lacks its ICE or DTLS parameters", "sdp")
        # To resolve a browser's `.local` name takes multicast, and its checks reveal it anyway.
        usable = [each for each in media.ice_candidates if not each.ip.lower().endswith(".local")]
        media.ice_candidates = usable[:MOST_CANDIDATES] if keep_candidates else []
        media.ice_candidates_complete = False  # or ICE would fail before the client's first check
    try:
        return RTCSessionDescription(str(offer), "offer")
    except Exception:
        raise InvalidRequest("the offer is not valid SDP", "sdp") from None
