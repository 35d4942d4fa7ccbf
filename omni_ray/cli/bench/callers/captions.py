"""Scores live captions: how late each word was shown, and whether the final text changed any."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from omni_ray.cli.bench.callers.call import Interval
from omni_ray.cli.bench.callers.log import Text, TurnText
from omni_ray.cli.bench.callers.sounds import BLOCK, RATE, Sound, loud_blocks
from omni_ray.cli.bench.callers.trial import Delay, Trial, Verdict


def letters(text: str) -> str:
    """The text without its case, spaces or punctuation."""
    return "".join(filter(str.isalnum, text.casefold()))


def score_captions(transcripts: Sequence[TurnText], sound: Sound, span: Interval) -> Trial:
    """The server may have cut the speech into several turns, each with its transcript."""
    words = [word for transcript in transcripts for word in _words_as_shown(transcript)]
    if not words:
        return Trial(Verdict.NO_TRANSCRIPT)
    # Clips have no word times, so spread the letters evenly over the audio that is not quiet.
    loud, ends = loud_blocks(sound.audio), list(accumulate(len(word.text) for word in words))
    blocks = [loud[end * (len(loud) - 1) // ends[-1]] + 1 for end in ends]
    said = [span.start + float(block) * BLOCK / RATE for block in blocks]
    shown = sorted({span.start, *(word.at for word in words)})
    delays = {
        Delay.CAPTION: [word.at - at for word, at in zip(words, said, strict=True)],
        Delay.CAPTION_GAP: [max(later - earlier for earlier, later in pairwise(shown))],
    }
    if any(map(_revised, transcripts)):
        return Trial(Verdict.REVISED, delays)
    return Trial(Verdict.PASSED if any(map(_live, transcripts)) else Verdict.NO_CAPTIONS, delays)


def _words_as_shown(transcript: TurnText) -> list[Text]:
    """Each word of the final text, timed by the event that brought its last letter."""
    if not (final := transcript.final):
        return []
    arrivals = [delta.at for delta in transcript.deltas for _ in letters(delta.text)]
    words = [word for word in map(letters, final.text.split()) if word]
    return [
        Text(arrivals[end - 1] if end <= len(arrivals) else final.at, word)
        for word, end in zip(words, accumulate(map(len, words)), strict=True)
    ]


def _revised(transcript: TurnText) -> bool:
    final = transcript.final.text if transcript.final else ""
    return not letters(final).startswith(letters(transcript.captions))


def _live(transcript: TurnText) -> bool:
    """Whether text came while the turn was still open."""
    times = [delta.at for delta in transcript.deltas if letters(delta.text)]
    return bool(times) and times[0] < (transcript.committed or float("inf"))
