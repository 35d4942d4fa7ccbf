from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.payload import Payload
from omni_ray.runtime.pacing import LONGEST_HOLD, PlaybackClock, TokenBundler, head_start


class Clock:
    now = 100.0

    def __call__(self):
        return self.now


def test_a_stream_about_to_run_dry_goes_before_a_new_one_and_that_before_one_far_ahead():
    clock = Clock()
    low, new, ahead = (PlaybackClock(clock) for _ in range(3))
    low.add_audio(1)
    ahead.add_audio(5)
    clock.now += 0.8
    assert low.due < new.due < ahead.due


def test_playback_starts_again_after_a_gap():
    playback = PlaybackClock(clock := Clock())
    playback.add_audio(1)
    playback.add_audio(1)
    assert playback.due == 102
    clock.now = 110
    playback.add_audio(1)
    assert playback.due == 111


@given(st.lists(st.floats(0.001, 0.3), min_size=1, max_size=200))
def test_bundles_keep_every_token_and_hold_none_past_the_next_step_after_the_limit(steps):
    clock, bundles = Clock(), []
    bundler, times = TokenBundler(bundles.append, clock), list(accumulate(steps))
    for token, clock.now in enumerate(times):
        bundler.add([token])
    bundler.flush()
    assert bundles[0] == [0]
    assert [token for bundle in bundles for token in bundle] == list(range(len(steps)))
    for bundle in bundles:
        assert len(bundle) == 1 or times[bundle[-2]] - times[bundle[0]] <= LONGEST_HOLD


@pytest.mark.parametrize(("step", "most"), [(0.005, 30), (0.2, 200)])
def test_only_quick_tokens_share_messages(step, most):
    clock, bundles = Clock(), []
    bundler = TokenBundler(bundles.append, clock)
    for token in range(200):
        clock.now += step
        bundler.add([token])
    assert most / 2 < len(bundles) <= most


def test_an_opening_clause_goes_with_the_token_after_it():
    clock, bundles = Clock(), []
    bundler = TokenBundler(bundles.append, clock, ends_clause=lambda token: token == ",")
    for step, tokens in ((0.001, "Well, ok"), (1, "!"), (0.001, "o" * 32 + ", no")):
        for token in tokens:
            clock.now += step
            bundler.add([token])
    bundler.flush()
    assert list(map("".join, bundles)) == ["W", "ell, ", "ok!", "o" * 32 + ", no"]


def test_a_reply_that_is_passed_over_sends_what_it_holds_when_that_is_due():
    clock, bundles = Clock(), []
    bundler = TokenBundler(bundles.append, clock, ends_clause=lambda token: False)
    bundler.add([1])
    bundler.add([2])
    bundler.flush_if_due()
    assert bundles == [[1]]
    clock.now += LONGEST_HOLD
    bundler.flush_if_due()
    assert bundles == [[1], [2]]


@pytest.mark.parametrize(("batch_size", "messages"), [(1, 100), (6, 53), (8, 40), (200, 40)])
def test_a_large_batch_sends_text_less_often(batch_size, messages):
    clock, bundles = Clock(), []
    bundler = TokenBundler(bundles.append, clock, ends_clause=lambda token: False)
    for token in range(10_000):
        clock.now += 0.001
        bundler.add([token], batch_size)
    assert len(bundles) == pytest.approx(messages, abs=1)


@pytest.mark.parametrize("count", [0, 1, 2, 4])
@pytest.mark.parametrize("needed", [False, True])
async def test_a_head_start_delays_only_the_first_chunk_and_loses_none(count, needed):
    made = []

    async def chunks():
        for number in range(count):
            made.append(number)
            yield Payload(number=number)

    seen = [(chunk["number"], len(made)) async for chunk in head_start(chunks(), lambda _: needed)]
    ahead = min(1 + needed, count)
    assert seen == [(number, max(number + 1, ahead)) for number in range(count)]
