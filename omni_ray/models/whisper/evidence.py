"""What the gateway needs to check a window: where its words were heard, and in what languages."""

import numpy as np

from omni_ray.messages import UtteranceLanguage, WindowEvidence, WordTime
from omni_ray.models.whisper.decode_pass import PEAK_STEP, WindowRequest
from omni_ray.models.whisper.decoder import Hypothesis, WindowDecoder
from omni_ray.models.whisper.messages import EncoderStates
from omni_ray.models.whisper.vocabulary import Vocabulary
from omni_ray.models.whisper.words import SECONDS_PER_FRAME, word_pieces
from omni_ray.payload import Array

FIRST_TOKEN_SECONDS = 0.6
DIGIT_SECONDS = 0.4
SHORTEST_UTTERANCE = 0.9  # seconds; less says little about its language
# An utterance has its window's language if the model is this sure of that, and of its tokens.
SURE_LANGUAGE, SURE_LOGPROB = 0.97, -0.5
# A sample of the frames tells the language as well as all do, in half the time.
SPEECH_FRAMES, PADDING_STEP = 64, 3


async def evidence_of(
    decoder: WindowDecoder, vocab: Vocabulary, request: WindowRequest, hypothesis: Hypothesis
) -> WindowEvidence:
    if not request.locates:
        return WindowEvidence(looped=hypothesis.looped)
    utterances = await _languages(decoder, request, hypothesis)
    # A translation's words do not follow the speech closely enough to show a gap in it.
    if request.options.translate and hypothesis.language != "en":
        return WindowEvidence(looped=hypothesis.looped, utterances=utterances)
    return WindowEvidence(
        looped=hypothesis.looped,
        heard_at=_heard_at(hypothesis, vocab),
        words=_rough_words(hypothesis, vocab),
        utterances=utterances,
    )


def _token_times(hypothesis: Hypothesis) -> Array:
    """The seconds into the window at which the alignment heads heard each token."""
    if not (peaks := hypothesis.peaks[: len(hypothesis.tokens)]):
        return np.zeros(0)
    times: Array = np.median(peaks, axis=1) * PEAK_STEP * SECONDS_PER_FRAME
    return times


def _spoken_times(hypothesis: Hypothesis, vocab: Vocabulary, lead: float) -> tuple[Array, Array]:
    """The tokens' times, and which are spoken. Attention wanders during punctuation.

    After a skipped sentence, the next one's first token still attends to the skipped one. So a
    clause's first token is put at most `lead` seconds before its second.
    """
    times = _token_times(hypothesis)
    is_spoken = np.array([not vocab.is_punctuation(token) for token in hypothesis.tokens], bool)
    for n in range(len(times) - 1):
        if is_spoken[n + 1] and not (n and is_spoken[n - 1]):
            times[n] = max(times[n], times[n + 1] - lead)
    return times, is_spoken


def _heard_at(hypothesis: Hypothesis, vocab: Vocabulary) -> Array:
    times, is_spoken = _spoken_times(hypothesis, vocab, FIRST_TOKEN_SECONDS)
    # One token, such as "1975", may be several words.
    digits = [sum(map(str.isdigit, vocab.tokenizer.decode([token]))) for token in hypothesis.tokens]
    later = [time + DIGIT_SECONDS * np.arange(1, n) for time, n in zip(times, digits, strict=True)]
    return np.sort(np.concatenate([times[is_spoken], *later]))


def _rough_words(hypothesis: Hypothesis, vocab: Vocabulary) -> list[WordTime]:
    """The words, each at the time of its first token. It costs far less than `timed_words`."""
    times, words = _spoken_times(hypothesis, vocab, 0)[0].tolist(), []
    for pieces in word_pieces(vocab.tokenizer, hypothesis.tokens):
        texts, firsts, afters = zip(*pieces, strict=True)
        time, tokens = times[firsts[0]], hypothesis.tokens[firsts[0] : afters[-1]]
        words.append(WordTime(word="".join(texts), start=time, end=time, tokens=tokens))
    return words


async def _languages(
    decoder: WindowDecoder, request: WindowRequest, hypothesis: Hypothesis
) -> list[UtteranceLanguage]:
    """Each utterance's language, if the window has several. Whisper writes them all in one."""
    spans, probability = request.encoded.utterances, hypothesis.language_probability
    if spans is None or probability is None:
        return []
    spans = spans[spans[:, 1] - spans[:, 0] >= SHORTEST_UTTERANCE]
    if len(spans) < 2:
        return []
    times = _token_times(hypothesis)
    logprobs = np.array(hypothesis.logprobs[: len(times)])

    async def detect(start: float, end: float) -> UtteranceLanguage:
        own = logprobs[(times >= start) & (times <= end)]
        found = hypothesis.language, probability
        if probability < SURE_LANGUAGE or not len(own) or own.mean() < SURE_LOGPROB:
            found = await decoder.detect_language(_only(request, start, end), request.options)
        return UtteranceLanguage(start=start, end=end, language=found[0], probability=found[1])

    return [await detect(start, end) for start, end in spans.tolist()]


def _only(request: WindowRequest, start: float, end: float) -> EncoderStates:
    """The states of one stretch of the audio, with the padding that the decoder rests on."""
    encoded, frames = request.encoded, request.frames
    first, last = round(start / SECONDS_PER_FRAME), min(round(end / SECONDS_PER_FRAME), frames)
    speech = np.linspace(first, last - 1, min(last - first, SPEECH_FRAMES)).astype(int)
    padding = np.arange(frames, len(encoded.bias), PADDING_STEP)
    bias = np.append(encoded.bias[speech], encoded.bias[padding] + np.float32(np.log(PADDING_STEP)))
    return EncoderStates(states=encoded.states[np.append(speech, padding)], bias=bias)
