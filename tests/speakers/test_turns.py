"""Clustering and naming, on made-up embeddings that scatter as real ones do."""

from dataclasses import replace

import numpy as np
import pytest

from omni_ray.speakers.cells import Cell
from omni_ray.speakers.turns import find_turns
from omni_ray.speakers.voiceprints import Speech

SIZE, CELL = 256, 0.25
AXES = np.eye(SIZE)


def voice(number, distance=0.25):
    """Any two are this cosine distance apart."""
    return np.sqrt(1 - distance) * AXES[-1] + np.sqrt(distance) * AXES[number]


def speech(turns, start=0.0, gap=0.0, distance=0.25, seed=0):
    """`turns` are pairs of a voice's number and its seconds."""
    cells, centres = [], []
    for number, seconds in turns:
        for _ in range(round(seconds / CELL)):
            cells.append(Cell(start, start := start + CELL))
            centres.append(voice(number, distance))
        start += gap
    rows = np.reshape(centres, (-1, SIZE))
    rows = rows + np.random.default_rng(seed).normal(0, 0.035, rows.shape)
    return Speech(cells, rows / np.linalg.norm(rows, axis=1, keepdims=True))


def reference(number, distance=0.25):
    return speech([(number, 8)], distance=distance, seed=1).voiceprint()


def speakers(*channels, known=None):
    return [[turn.speaker for turn in turns] for turns in find_turns(channels, known or {})]


@pytest.mark.parametrize("gap", [0, 0.5])
def test_turns_have_their_times_and_are_lettered_by_first_speech(gap):
    (turns,) = find_turns([speech([(3, 4), (1, 2), (3, 1), (0, 5), (2, 3), (1, 4)], gap=gap)], {})
    assert [turn.speaker for turn in turns] == list("ABACDB")
    assert [turn.end - turn.start for turn in turns] == [4, 2, 1, 5, 3, 4]


@pytest.mark.parametrize("seconds", [0.25, 0.5, 3, 600])
def test_one_speaker_stays_one(seconds):
    assert speakers(speech([(0, seconds)])) == [["A"]]


def test_a_second_each_is_enough_for_voices_that_are_far_apart():
    assert speakers(speech([(0, 1), (1, 1)], gap=0.3, distance=0.35)) == [["A", "B"]]


def test_a_breath_is_no_speaker():
    assert speakers(speech([(0, 6), (1, 0.25)], gap=0.3, distance=0.4)) == [["A", "A"]]


def test_a_looped_clip_has_the_speakers_of_the_clip():
    clip = speech([(0, 1), (1, 1)], distance=0.15)  # too short to tell from one voice's phrases
    looped = replace(speech([(0, 40)]), embeddings=np.tile(clip.embeddings, (20, 1)))
    assert speakers(looped) == speakers(clip) == [["A"]]


def test_a_long_recording_keeps_its_labels_and_its_rare_speaker():
    pair = [(0, 20), (1, 10)] * 10
    assert speakers(speech([*pair, (2, 4), *pair])) == [list("AB" * 10 + "C" + "AB" * 10)]


def test_the_letters_go_on_after_z():
    (labels,) = speakers(speech([(number, 8) for number in range(28)]))
    assert labels[-3:] == ["Z", "AA", "AB"]


def test_known_speakers_are_named_and_an_absent_one_is_not():
    known = {"absent": reference(5), "a": reference(1)}
    assert speakers(speech([(0, 4), (1, 4), (2, 4)]), known=known) == [["B", "a", "C"]]


def test_a_second_of_a_strangers_speech_takes_no_name_and_no_other_channels_label():
    brief = speech([(0, 1)], start=9, distance=0.2)
    assert speakers(brief, known={"Ann": reference(1, 0.2)}) == [["A"]]
    assert speakers(speech([(1, 8)], distance=0.2, seed=1), brief) == [["A"], ["B"]]


def test_references_part_voices_that_would_pass_for_one():
    alike = speech([(0, 10), (1, 10)], gap=1, distance=0.08)
    assert speakers(alike) == [["A", "A"]]
    known = {"Ann": reference(0, 0.08), "Amy": reference(1, 0.08)}
    assert speakers(alike, known=known) == [["Ann", "Amy"]]


def test_channels_share_labels_only_for_the_same_voice():
    left, right = speech([(0, 5), (1, 5)], start=1), speech([(2, 5), (0, 5)], seed=2)
    assert speakers(left, right) == [["B", "C"], ["A", "B"]]


def test_a_silent_channel_takes_no_speakers_letter():
    assert speakers(speech([]), speech([(0, 3)])) == [["B"], ["A"]]
