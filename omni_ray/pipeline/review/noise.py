"""Tells speech from the words that a model puts to music or to an animal."""

from itertools import pairwise

import numpy as np

from omni_ray.media.phrases import (
    FRAME_SECONDS,
    VOICED,
    FrameSpan,
    clarity,
    utterances,
    voiced_seconds,
)
from omni_ray.messages import TranscriptChunk
from omni_ray.payload import Array
from omni_ray.text.overlap import letters, units

# Of the VAD's `clarity`. Most speech is certain, even in noise. Few other sounds are even clear.
CERTAIN, CLEAR, FAIR = 0.99, 0.95, 0.9
FAIR_SHARE = 0.4  # of a spoken word's voiced frames; in music, few of them are
SHORT_WORD, SHORTEST_WORD = 4, 3  # frames
FEW_WORDS, SECONDS_PER_WORD = 2, 0.11  # nobody speaks faster
# The model is sure enough of a sentence, or of a word or two, to outweigh a doubtful VAD.
SENTENCE_LOGPROB, WORD_LOGPROB = -1.0, -0.8
# It hears a voice, though it may not make out the words.
VOICE_NO_SPEECH, MUFFLED_LOGPROB = 0.25, -1.5
# In frames: a stretch without plain speech that is judged apart, and the margin that speech keeps.
INTERLUDE, MARGIN = 50, 10
PLAIN, MOST_INVENTED = 0.98, 8  # a clarity; the tokens of a phrase that a model makes up


def is_speech(chunk: TranscriptChunk, speech: Array) -> bool:
    """Whether a transcript is of speech. It must have been made without a prompt."""
    words = [word for unit in units(chunk.text) if (word := letters(unit))]
    peak = clarity(speech)
    if not words or peak >= CERTAIN:
        return bool(words)
    if chunk.evidence and chunk.evidence.looped:
        return False
    is_voice = chunk.no_speech < VOICE_NO_SPEECH
    if len(set(words)) > FEW_WORDS:
        has_time = voiced_seconds(speech) >= SECONDS_PER_WORD * len(words)
        least = MUFFLED_LOGPROB if is_voice else SENTENCE_LOGPROB
        return (peak >= CLEAR or has_time) and chunk.logprob > least
    is_compact = np.sum(speech > FAIR) >= FAIR_SHARE * np.sum(speech > VOICED)
    vowel = clarity(speech, SHORTEST_WORD)
    if vowel >= CERTAIN or (is_compact and clarity(speech, SHORT_WORD) >= CLEAR):
        return chunk.logprob > MUFFLED_LOGPROB
    return vowel >= FAIR and is_voice and chunk.logprob > WORD_LOGPROB


def doubtful_interludes(chunk: TranscriptChunk, speech: Array) -> list[FrameSpan]:
    """Stretches beside a window's speech that have a few words, and may be only a sound."""
    plain = [
        (start, end) for start, end in utterances(speech) if clarity(speech[start:end]) >= PLAIN
    ]
    if not plain:
        return []
    edge = len(speech) + MARGIN
    between = pairwise([(-MARGIN, -MARGIN), *plain, (edge, edge)])
    stretches = [(before[1] + MARGIN, after[0] - MARGIN) for before, after in between]
    return [
        (start, end)
        for start, end in stretches
        if end - start >= INTERLUDE
        and np.mean(speech[start:end] > VOICED) < 0.5
        and 1 < tokens_in(chunk, (start, end)) <= MOST_INVENTED
    ]


def tokens_in(chunk: TranscriptChunk, span: FrameSpan) -> int:
    """How many tokens were heard there, as far as the model says."""
    if not (chunk.text and chunk.evidence) or chunk.evidence.heard_at is None:
        return 0
    frames = chunk.evidence.heard_at / FRAME_SECONDS
    return int(np.sum((frames >= span[0]) & (frames < span[1])))


def may_be_echo(chunk: TranscriptChunk, speech: Array) -> bool:
    """Whether a transcript may have come from its prompt, and not from the audio."""
    return clarity(speech) < CERTAIN or chunk.logprob < SENTENCE_LOGPROB
