"""One timed call on the Realtime socket: a question, its answer, and a barge-in."""

from omni_ray.cli.bench.callers.call import open_call, timeout_of
from omni_ray.cli.bench.callers.scripts import LEAD
from omni_ray.cli.bench.callers.sounds import from_clip
from omni_ray.cli.bench.material import Clip
from omni_ray.cli.bench.requests import Outcome, Requests
from omni_ray.errors import OmniError
from omni_ray.media.raw import RawFormat

LISTENED = 0.5  # seconds of the answer before interrupting


def live_call(
    requests: Requests, clip: Clip, form: RawFormat = "audio/pcm", turn_detection: str | None = None
) -> Outcome:
    """Make one call. Its times count from the end of the question."""
    speech = from_clip(clip).audio
    audio_input = {"turn_detection": {"type": turn_detection}} if turn_detection else {}
    with open_call(requests, form, **audio_input) as call:
        log, question = call.log, call.say(speech, LEAD)
        deadline = question.end + timeout_of(requests)
        if not call.wait(deadline, lambda: log.audio_after(question.end)):
            raise OmniError("the server sent no audio")
        barge_in = call.say(speech, LISTENED).start

        def stopped() -> bool:
            return max(log.speech_starts, default=0) > barge_in and not log.responding

        if not call.wait(deadline, stopped):
            raise OmniError("the server sent no interruption")
    # A client stops its player when it is told of speech. Later audio would restart it.
    silent = max([log.speech_starts[-1], *log.audio_after(barge_in)])
    first = log.audio_after(question.end)[0] - question.end
    return Outcome(first=first, total=call.now - question.end, silence=silent - barge_in)
