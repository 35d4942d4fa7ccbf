"""Tells speech from the words that a model puts to music or to an animal."""

import numpy as np

from omni_ray.media.phrases import VOICED, clarity, voiced_seconds
from omni_ray.messages import TranscriptChunk
from omni_ray.payload import Array
from omni_ray.text.overlap import letters, units

# Of the VAD's `clarity`. Most speech is certain, even in noise. Few other sounds are even clear.
CERTAIN, CLEAR, FAIR = 0.99, 0.95, 0.9
FAIR_SHARE = 0.4  # of a spoken word's voiced frames; in music, few of them are
FEW_WORDS, SECONDS_PER_WORD = 2, 0.11  # nobody speaks faster
# The model is sure enough of a sentence, or of a word or two, to outweigh a doubtful VAD.
SENTENCE_LOGPROB, WORD_LOGPROB, WORD_NO_SPEECH = -1.0, -0.8, 0.25


def is_speech(chunk: TranscriptChunk, speech: Array) -> bool:
    """Whether a transcript is of speech. It must have been made without a prompt."""
    words = [word for unit in units(chunk.text) if (word := letters(unit))]
    peak = clarity(speech)
    if not words or peak >= CERTAIN:
        return bool(words)
    if chunk.evidence and chunk.evidence.looped:
        return False
    if len(set(words)) > FEW_WORDS:
        has_time = voiced_seconds(speech) >= SECONDS_PER_WORD * len(words)
        return peak >= CLEAR or (has_time and chunk.logprob > SENTENCE_LOGPROB)
    if peak >= CLEAR and np.sum(speech > FAIR) >= FAIR_SHARE * np.sum(speech > VOICED):
        return True
    is_sure = chunk.logprob > WORD_LOGPROB and chunk.no_speech < WORD_NO_SPEECH
    return is_sure and clarity(speech, frames=3) >= FAIR


def may_be_echo(chunk: TranscriptChunk, speech: Array) -> bool:
    """Whether a transcript may have come from its prompt, and not from the audio."""
    return bool(chunk.text) and (clarity(speech) < CERTAIN or chunk.logprob < SENTENCE_LOGPROB)
