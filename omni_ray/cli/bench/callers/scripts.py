"""What each caller does on a call, and the verdict on what the server did about it."""

from collections.abc import Callable

from omni_ray.cli.bench.callers.call import ClientCall, Interval
from omni_ray.cli.bench.callers.captions import letters, score_captions
from omni_ray.cli.bench.callers.log import ReceivedResponse
from omni_ray.cli.bench.callers.sounds import Sound
from omni_ray.cli.bench.callers.trial import Delay, Trial, Verdict

ANSWER = (
    "The museum opens at nine in the morning and closes at six in the evening, and the guided "
    "tour leaves from the main hall every hour, taking visitors through the painting galleries, "
    "the sculpture garden and the old library before it finishes beside the shop."
)
QUESTION = "Would you like me to book that table for you?"
# More of `ANSWER` than an interrupting caller has heard, so no reply could guess it.
RESUMED_LETTERS = 50

# All in seconds.
LEAD = 0.3  # before a caller speaks
LISTENED = 1.5  # of the answer, before talking over it
ECHO_SECONDS = 4
REACTION = 2  # after a sound, in which the server may still cut the answer
TURN_WAIT = 10  # for a turn to end; `semantic_vad` may take 8
ANSWER_WAIT = 20  # for a response's audio, or a transcript
IDLE_TIMEOUT = 5  # the shortest that OpenAI takes
IDLE_TOLERANCE = 0.5  # as the server can only estimate when its audio has played


def take_turn(call: ClientCall, sound: Sound) -> Trial:
    """Say one sentence, perhaps with a pause in it. It should be one turn, and be answered."""
    span, log = call.say(sound.audio, LEAD), call.log
    if not call.wait(span.end + TURN_WAIT, lambda: log.commits):
        return Trial(Verdict.UNANSWERED)
    if log.commits[0] < span.end:
        return Trial(Verdict.FALSE_TURN_END)
    trial = _answer_to(call, span)
    # A slow server may report the pause only once the caller has finished.
    return Trial(Verdict.FALSE_TURN_END) if len(log.commits) > 1 else trial


def talk_over(call: ClientCall, sound: Sound) -> Trial:
    """Make a sound that is no interruption. The answer should go on."""
    return _disturb(call, lambda: call.say(sound.audio, LISTENED))


def echo(call: ClientCall) -> Trial:
    """Let the answer come back through the microphone. It should go on."""
    return _disturb(call, lambda: call.echo(ECHO_SECONDS, LISTENED))


def interrupt(call: ClientCall, sound: Sound) -> Trial:
    """Really interrupt. The answer should stop, and stay stopped."""
    log, span = call.log, _during_answer(call, lambda: call.say(sound.audio, LISTENED))
    if not span:
        return Trial(Verdict.VOID)
    call.wait(span.end + REACTION, lambda: log.speech_starts)
    if not log.cuts:
        missed = _under_way(call) and not log.speech_starts
        return Trial(Verdict.MISSED if missed else Verdict.VOID)
    if _resumption(call, span) or _under_way(call):
        return Trial(Verdict.MISSED)
    # Audio that comes after the cut restarts a player.
    silent = max(log.cuts[0], log.player.end_of(log.responses[0].item_ids))
    return Trial(Verdict.PASSED, {Delay.SILENCE: [silent - span.start]})


def agree(call: ClientCall, sound: Sound, overlap: bool) -> Trial:
    """Say yes to a question, just after it or over its last word. That is a turn."""
    if not _ask(call):
        return Trial(Verdict.VOID)
    start = call.log.player.busy_until + (-LEAD if overlap else LEAD)
    span = call.say(sound.audio, max(start - call.now, 0))
    if not call.wait(span.end + TURN_WAIT, lambda: call.log.commits):
        return Trial(Verdict.UNANSWERED)
    trial = _answer_to(call, span)
    # With no words found, the audio may only be the rest of the question.
    return trial if letters(call.log.heard) else Trial(Verdict.UNANSWERED)


def speak_at_length(call: ClientCall, sound: Sound) -> Trial:
    """Speak for about ten seconds. Captions should keep up."""
    span = _dictate(call, sound)
    return score_captions(list(call.log.transcripts.values()), sound, span)


def stay_silent(call: ClientCall) -> Trial:
    """Leave a question unanswered. The idle timeout should come, and then a prompt."""
    if not _ask(call):
        return Trial(Verdict.VOID)
    log, due = call.log, call.log.player.busy_until + IDLE_TIMEOUT
    if not call.wait(due + IDLE_TIMEOUT, lambda: log.timeouts):
        return Trial(Verdict.NO_TIMEOUT)
    if (fired := log.timeouts[0]) < due - IDLE_TOLERANCE:
        return Trial(Verdict.EARLY_TIMEOUT)
    if not call.wait(fired + ANSWER_WAIT, lambda: log.audio_after(fired)):
        return Trial(Verdict.UNANSWERED, {Delay.TIMEOUT: [fired - due]})
    prompted = log.audio_after(fired)[0]
    return Trial(
        Verdict.PASSED, {Delay.TIMEOUT: [fired - due], Delay.FIRST_AUDIO: [prompted - fired]}
    )


def say_goodbye(call: ClientCall, sound: Sound, opening: Sound) -> Trial:
    """Say one word after an English turn. Its transcript should be in English letters too."""
    _dictate(call, opening)
    if not (earlier := call.log.heard):
        return Trial(Verdict.VOID)
    _dictate(call, sound)
    if not (word := letters(call.log.heard.removeprefix(earlier))):
        return Trial(Verdict.NO_TRANSCRIPT)
    return Trial(Verdict.PASSED if word.isascii() else Verdict.WRONG_LANGUAGE)


def _answer_to(call: ClientCall, span: Interval) -> Trial:
    """Wait for the answer to a turn that has been committed, and for its transcript."""
    log, committed = call.log, call.log.commits[0]
    delays = {Delay.TURN_END: [committed - span.end]}

    def audio() -> list[float]:
        return [at for r in log.responses if r.created >= committed for at in r.audio_times]

    if not call.wait(committed + ANSWER_WAIT, audio):
        return Trial(Verdict.UNANSWERED, delays)
    call.wait(committed + ANSWER_WAIT, lambda: _transcribed(call))
    return Trial(Verdict.PASSED, delays | {Delay.FIRST_AUDIO: [audio()[0] - span.end]})


def _disturb(call: ClientCall, make_sound: Callable[[], Interval]) -> Trial:
    log, span = call.log, _during_answer(call, make_sound)
    if not span:
        return Trial(Verdict.VOID)
    call.wait(span.end + REACTION)
    if not log.cuts:
        if len(log.responses) > 1:
            return Trial(Verdict.ANSWERED)
        # Speech that is reported while the player waits for audio has nothing to cut.
        return Trial(Verdict.PASSED if _under_way(call) and not log.speech_starts else Verdict.VOID)
    if not _resumption(call, span):
        return Trial(Verdict.LOST)
    again = min(at for response in log.responses[1:] for at in response.audio_times)
    return Trial(Verdict.RESUMED, {Delay.RESUME: [again - log.cuts[0]]})


def _during_answer(call: ClientCall, make_sound: Callable[[], Interval]) -> Interval | None:
    """Start a long answer, and go on to the sound's start. None if it is not playing by then."""
    if not _have_read(call, ANSWER):
        return None
    span = make_sound()
    call.wait(span.start)
    return span if call.log.player.playing_at(span.start) and not call.log.cuts else None


def _resumption(call: ClientCall, span: Interval) -> bool:
    """Wait for what follows a cut, and say whether it is more of `ANSWER`."""
    log = call.log

    def follower() -> ReceivedResponse | None:
        latest = log.responses[-1]
        dropped = latest.status == "cancelled" or latest.created < max(log.speech_starts, default=0)
        known = latest.status or len(letters(latest.transcript)) >= RESUMED_LETTERS
        return (
            latest if log.responses[1:] and latest.audio_times and known and not dropped else None
        )

    call.wait(span.end + TURN_WAIT, follower)
    text = letters(found.transcript) if (found := follower()) else ""
    return len(text) >= RESUMED_LETTERS and text[:RESUMED_LETTERS] in letters(ANSWER)


def _under_way(call: ClientCall) -> bool:
    """Whether the first answer is still playing, or has more to come."""
    answer = call.log.responses[0]
    return answer.status is None or call.log.player.end_of(answer.item_ids) > call.now


def _have_read(call: ClientCall, text: str) -> bool:
    """Have the server say this, however poor its LLM, and wait for the first audio."""
    response = {"instructions": f"Say exactly: {text}", "max_output_tokens": "inf"}
    call.send("response.create", response=response)
    return call.wait(call.now + ANSWER_WAIT, lambda: call.log.audio_after(0))


def _ask(call: ClientCall) -> bool:
    """Have the server ask `QUESTION`, and wait until all its audio is in the player."""
    asking = _have_read(call, QUESTION)
    return asking and call.wait(call.now + ANSWER_WAIT, lambda: not call.log.responding)


def _dictate(call: ClientCall, sound: Sound) -> Interval:
    """Speak, and wait for the transcripts."""
    span, log = call.say(sound.audio, LEAD), call.log
    if call.wait(span.end + TURN_WAIT, lambda: max(log.commits, default=0) > span.end):
        call.wait(call.now + ANSWER_WAIT, lambda: _transcribed(call))
    return span


def _transcribed(call: ClientCall) -> bool:
    """Whether each turn that began has ended, and has its transcript."""
    log = call.log
    ended = max(log.commits, default=0) >= max(log.speech_starts, default=0)
    return ended and all(transcript.final for transcript in log.transcripts.values())
