"""Runs each behaviour's trials, one call at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, assert_never

from omni_ray.cli.bench.callers import scripts
from omni_ray.cli.bench.callers.call import ClientCall, open_call
from omni_ray.cli.bench.callers.sounds import Sound, Sounds
from omni_ray.cli.bench.callers.trial import Behaviour, Trial, Verdict
from omni_ray.cli.bench.requests import Requests
from omni_ray.errors import OmniError
from omni_ray.media.raw import RawFormat


@dataclass(frozen=True)
class Callers:
    requests: Requests
    sounds: Sounds
    form: RawFormat
    turn_detection: str

    def trials(self, behaviour: Behaviour, count: int) -> Iterator[Trial]:
        # Speech is synthesised first, as that would hold up a call's microphone.
        sounds, opening = self.sounds.of(behaviour, count), self.sounds.opening()
        audio_input = {
            "turn_detection": self._turn_detection(behaviour),
            "transcription": {"model": self.requests.models["transcribe"]},
        }
        for number, sound in enumerate(sounds):
            try:
                with open_call(self.requests, self.form, **audio_input) as call:
                    trial = run_script(behaviour, call, sound, opening, number)
            except OmniError as error:
                yield Trial(Verdict.ERROR, said=sound.text, error=error.message)
            else:
                yield replace(
                    trial, said=sound.text, heard=call.log.heard, captions=call.log.captions
                )

    def _turn_detection(self, behaviour: Behaviour) -> dict[str, Any]:
        if behaviour is Behaviour.SILENCE:  # OpenAI has this timeout only for `server_vad`
            return {"type": "server_vad", "idle_timeout_ms": 1000 * scripts.IDLE_TIMEOUT}
        answered = behaviour not in (Behaviour.CAPTIONS, Behaviour.GOODBYE)
        return {"type": self.turn_detection, "create_response": answered}


def run_script(
    behaviour: Behaviour, call: ClientCall, sound: Sound, opening: Sound, number: int
) -> Trial:
    match behaviour:
        case Behaviour.FINISHED | Behaviour.PAUSE:
            return scripts.take_turn(call, sound)
        case Behaviour.BACKCHANNEL | Behaviour.NOISE:
            return scripts.talk_over(call, sound)
        case Behaviour.ECHO:
            return scripts.echo(call)
        case Behaviour.INTERRUPTION:
            return scripts.interrupt(call, sound)
        case Behaviour.YES:
            return scripts.agree(call, sound, overlap=number % 2 == 1)
        case Behaviour.CAPTIONS:
            return scripts.speak_at_length(call, sound)
        case Behaviour.SILENCE:
            return scripts.stay_silent(call)
        case Behaviour.GOODBYE:
            return scripts.say_goodbye(call, sound, opening)
    assert_never(behaviour)
