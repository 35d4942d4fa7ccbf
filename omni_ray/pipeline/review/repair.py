"""Repairs one window's transcript: drops what is not speech, and recovers what was left out."""

import re
from dataclasses import replace
from itertools import chain, pairwise
from statistics import fmean

from omni_ray.media.phrases import FRAME_SECONDS, FrameSpan, voiced_seconds
from omni_ray.media.windows import parts_of
from omni_ray.messages import TranscribeOptions, TranscriptChunk
from omni_ray.payload import Array
from omni_ray.pipeline.review.coverage import cuts_near, missed
from omni_ray.pipeline.review.drafts import Draft, Transcribe, redone, shared_out
from omni_ray.pipeline.review.noise import doubtful_interludes, is_speech, may_be_echo, tokens_in
from omni_ray.text.overlap import similarity
from omni_ray.text.scripts import starts_unspaced

MOST_TRIES = 2  # after the first
PLAIN_LANGUAGE, LIKELY_LANGUAGE, POSSIBLE_LANGUAGE = 0.9, 0.6, 0.25  # probabilities
POOR_LOGPROB = -0.45
LOGPROB_SLACK = 0.15  # short parts are less likely than a whole window, even if they are right
LEAST_SIMILARITY = 0.4  # of two transcripts of the same speech
SHORTEST_HALVED = 3.0  # seconds of speech
LONG_WORD = 8  # letters


async def repaired(
    transcribe: Transcribe, options: TranscribeOptions, draft: Draft, tries: int = MOST_TRIES
) -> list[Draft]:
    """The draft, or better ones for the parts of its window."""
    if not (window := draft.window) or (speech := window.speech) is None:
        return [draft]
    draft = await _without_noise(transcribe, options, draft, speech)
    gaps, changes = missed(draft.chunk, speech), _language_changes(draft.chunk)
    interludes = await _echoing_interludes(transcribe, options, draft, speech)
    if not tries or not (gaps or changes or interludes):
        return [draft]
    cuts = _cuts(speech, [*changes, *chain(*gaps)], interludes)
    if not cuts and not options.prompt:
        return [draft]
    if gaps:  # a model skips what its prompt has said already
        options = replace(options, prompt=_terms(options.prompt) if tries > 1 else "")
    windows = parts_of(window, cuts)
    kept = shared_out(draft, windows)
    # Where a sentence was only skipped, the text around it stands.
    is_skip = not (changes or interludes or draft.looped or all(kept))
    if not is_skip or any(old and _missed_seconds(old) for old in kept):
        kept = [None] * len(windows)
    wanted = [part for part, old in zip(windows, kept, strict=True) if not old]
    parts, new = list[Draft](), iter(await redone(transcribe, options, draft, wanted))
    for old in kept:
        parts += [old] if old else await repaired(transcribe, options, next(new), tries - 1)
    recovered = _missed_seconds(draft) - sum(map(_missed_seconds, parts))
    # A loop's length counts for nothing.
    is_longer = draft.looped or sum(len(it.chunk.text) for it in parts) > len(draft.chunk.text)
    is_better = (
        (recovered > 0 and is_longer)
        or (recovered >= 0 and interludes)
        or (changes and _reads_better_apart(parts, draft))
    )
    return parts if is_better else [draft]


def _cuts(speech: Array, faults: list[int], interludes: list[FrameSpan]) -> list[int]:
    """Around the interludes, or else near the frames at fault, or else in the middle."""
    if interludes:
        return [edge for edge in chain(*interludes) if 0 < edge < len(speech)]
    can_halve = voiced_seconds(speech) >= SHORTEST_HALVED
    return cuts_near(speech, faults) or cuts_near(speech, [len(speech) // 2] if can_halve else [])


async def _without_noise(
    transcribe: Transcribe, options: TranscribeOptions, draft: Draft, speech: Array
) -> Draft:
    plain = draft
    if options.prompt:
        if not may_be_echo(draft.chunk, speech):
            return draft
        plain = await _unprompted(transcribe, options, draft)
    if not is_speech(plain.chunk, speech):
        return replace(plain, chunk=_emptied(plain.chunk))
    return draft if similarity(draft.chunk.text, plain.chunk.text) >= LEAST_SIMILARITY else plain


async def _echoing_interludes(
    transcribe: Transcribe, options: TranscribeOptions, draft: Draft, speech: Array
) -> list[FrameSpan]:
    """Those that have words only with the prompt. Faint speech and singing have them without."""
    if not (options.prompt and (interludes := doubtful_interludes(draft.chunk, speech))):
        return []
    plain = await _unprompted(transcribe, options, draft)
    return [span for span in interludes if tokens_in(plain.chunk, span) <= 1]


async def _unprompted(transcribe: Transcribe, options: TranscribeOptions, draft: Draft) -> Draft:
    assert draft.window
    (plain,) = await redone(transcribe, replace(options, prompt=""), draft, [draft.window])
    return plain


def _emptied(chunk: TranscriptChunk) -> TranscriptChunk:
    return replace(
        chunk,
        text="",
        tokens=(),
        words=chunk.words and (),
        logprobs=chunk.logprobs and (),
        language=None if chunk.language_probability else chunk.language,
        language_probability=None,
        ending=None,
    )


def _language_changes(chunk: TranscriptChunk) -> list[int]:
    """The frames between utterances at which the language changes."""
    utterances = chunk.evidence.utterances if chunk.evidence else ()
    # Where some utterances are plain and the text is poor, even a weak guess is worth a try.
    is_clean = any(each.probability >= PLAIN_LANGUAGE for each in utterances)
    least = POSSIBLE_LANGUAGE if is_clean and chunk.logprob < POOR_LOGPROB else LIKELY_LANGUAGE
    spoken = {each.language for each in utterances if each.probability >= least}
    known = [each for each in utterances if each.language in {*spoken, chunk.language}]
    return [
        round(after.start / FRAME_SECONDS)
        for before, after in pairwise(known)
        if before.language != after.language
    ]


def _terms(prompt: str) -> str:
    """A prompt's names and long words, as a list: its spellings, but not its sentences."""
    words = [word for word in re.findall(r"\w+(?:[-'.]\w+)*", prompt) if not starts_unspaced(word)]
    terms = [word for word in words if len(word) >= LONG_WORD or word[:4].lower() != word[:4]]
    listed = ", ".join(dict.fromkeys(term for term in terms if len(term) > 2))
    return listed and f"{listed}."  # or the speech would be taken to continue its last word


def _reads_better_apart(parts: list[Draft], whole: Draft) -> bool:
    """Whether some part is in another language, and the text is no less likely for it."""
    chunks = [part.chunk for part in parts if part.chunk.text]
    if all(chunk.language == whole.chunk.language for chunk in chunks):
        return False
    logprob = fmean([chunk.logprob for chunk in chunks], [len(chunk.tokens) for chunk in chunks])
    return logprob > whole.chunk.logprob - LOGPROB_SLACK


def _missed_seconds(draft: Draft) -> float:
    speech = draft.window.speech if draft.window else None
    assert speech is not None
    return sum(voiced_seconds(speech[start:end]) for start, end in missed(draft.chunk, speech))
