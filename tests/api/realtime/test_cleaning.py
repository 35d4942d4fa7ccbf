"""A session cleans its input: of its own answer's echo, and of noise if it is asked to."""

import base64

import numpy as np
import pytest

from omni_ray.api.realtime.input.turns import VadTurnDetector
from omni_ray.media.raw import unpack
from omni_ray.media.resample import resampled
from omni_ray.media.vad import FRAME
from tests.api.realtime.ledger import audio_input, message
from tests.api.realtime.machine import Machine
from tests.media.test_echo import chatter, decibels

RATE = 24_000


def heard(machine, audio):
    """Send the audio in real time, commit it, and return it as the model got it."""
    for packet in np.split(audio, len(audio) * 10 // RATE):
        machine.now += 0.1
        machine.append(packet)
    machine.send("input_audio_buffer.commit")
    item = machine.retrieved(machine.of("committed")[-1]["item_id"])
    return unpack(base64.b64decode(item["content"][0]["audio"]))


@pytest.mark.parametrize("echoes", [True, False])
def test_the_answers_echo_is_removed_and_other_sound_is_not(echoes):
    machine = Machine(settings=audio_input(turn_detection=None))
    answer, other = (resampled(chatter(2, seed), 16_000, RATE) for seed in (0, 1))
    machine.respond(input=[message("Hello.")], read_aloud=True)
    machine.deliver(machine.session.jobs[0], {"audio": answer, "sample_rate": RATE}, end=True)
    sound = np.pad((answer if echoes else other) / 2, (RATE // 5, 0))[: 2 * RATE]
    change = decibels(heard(machine, sound)[RATE:], sound[RATE:])
    assert change < -15 if echoes else abs(change) < 0.5


@pytest.mark.parametrize("kind", ["realtime", "transcription"])
def test_noise_reduction_lowers_steady_noise_for_the_vad_alone(kind):
    frames = []

    def vad(audio):
        frames.append(audio)
        return np.zeros(len(audio) // FRAME)

    noise = resampled(np.random.default_rng(0).normal(0, 0.02, 48_000), 16_000, RATE)
    machine = Machine(settings={"type": kind}, new_detector=lambda: VadTurnDetector(vad))
    for setting, change in (({"type": "near_field"}, -6), ({"type": "far_field"}, -12), (None, 0)):
        session = machine.update(**audio_input(noise_reduction=setting))
        assert session["audio"]["input"]["noise_reduction"] == setting
        assert decibels(heard(machine, noise), noise) == pytest.approx(0, abs=0.5)
        assert decibels(np.concatenate(frames[-10:]), noise) == pytest.approx(change, abs=2)


def test_noise_reduction_is_echoed_as_off_without_a_vad():
    machine = Machine()
    session = machine.update(**audio_input(noise_reduction={}, turn_detection=None))
    assert session["audio"]["input"]["noise_reduction"] is None
