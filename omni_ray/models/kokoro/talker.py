"""Kokoro's talker: cuts text into clauses, and sends the vocoder a `ProsodyChunk` for each."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.errors import ConfigError, InvalidRequest
from omni_ray.messages import WordTime
from omni_ray.models.common.clause_talker import ClauseJob, ClauseTalker, frame_edges
from omni_ray.models.kokoro.g2p import g2p_for
from omni_ray.models.kokoro.g2p.base import Phonemes, WordSpan
from omni_ray.models.kokoro.graph import KokoroGraph
from omni_ray.models.kokoro.messages import (
    FRAME_SECONDS,
    ClauseProsody,
    ProsodyChunk,
    blank_prosody,
)
from omni_ray.models.kokoro.voices import MOST_TOKENS, VoiceStyles
from omni_ray.payload import Array
from omni_ray.runtime.onnx_session import open_session
from omni_ray.stages import Runtime
from omni_ray.text.clauses import ends_sentence
from omni_ray.text.voice_mix import Mix, parse_mix
from omni_ray.text.words import spoken_text

EDGE = "$"  # the token before and after an input
# These are in frames.
# The model opens with up to half a second of silence, which costs as much to make as speech. So we
# keep only this much. Shortening its token instead would make the model drop the first sound.
OPENING = 7
# It closes with as much, even at a comma. There we keep this much, and the next pause tops it up.
CLOSING = 8
SOUND_LEADS = 3  # a sound is heard this long before its token's frames
LONGEST_SOUND = 8  # at a speed of 1; the rest of a token's duration is the pause after it
AUDIBLE = 2.0  # energy above a clause's least, on the model's log scale
FADED = -1.5  # the energy, on that scale, below which a clause's last sound has died away


class KokoroTalker(ClauseTalker):
    """Runs StyleTTS 2's text encoders, and its predictors of duration, pitch and energy."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        graph_path: Path,
        styles: VoiceStyles,
        warm_voices: Sequence[str],
        runtime: Runtime,
    ) -> None:
        super().__init__(runtime)
        self._styles = styles
        self._vocabulary: dict[str, int] = checkpoint.json("tokenizer.json")["model"]["vocab"]
        graph, gpu = KokoroGraph(graph_path), bool(runtime.gpus)
        self._text = open_session(graph.text(), runtime.threads, gpu)
        self._prosody = open_session(graph.prosody(), runtime.threads, gpu)
        for voice in {voice[0]: voice for voice in warm_voices}.values():  # one for each language
            try:
                self._warm_up(voice)
            except InvalidRequest as error:
                raise ConfigError(error.message) from None

    def _frame_seconds(self, voice: str) -> float:
        return FRAME_SECONDS

    def _locale(self, voice: str) -> str:
        return g2p_for(parse_mix(voice)[0][0]).locale

    def _empty_chunk(self, job: ClauseJob) -> ProsodyChunk:
        return ProsodyChunk(offset=job.offset, speed=job.options.speed, bulk=blank_prosody(0))

    def _predict(self, job: ClauseJob) -> ProsodyChunk | None:
        mix, speed = parse_mix(job.options.voice), job.options.speed
        phonemes = self._known(g2p_for(mix[0][0]).phonemes(job.words))
        if not any(map(str.isalpha, phonemes.text)):
            return None
        pieces = list(cut_to_fit(phonemes.text))
        encoded = zip(*(self._encode(piece, mix) for piece in pieces), strict=True)
        durations, hidden, features = (np.concatenate(each, axis=-1) for each in encoded)
        # The opening keeps its length at any speed, or the model may start to speak within it.
        opening = durations[0]
        edges = np.append(0, opening + frame_edges(durations[1:], speed))
        style = self._styles.style(mix, len(pieces[0]))
        aligned = np.repeat(hidden, np.diff(edges), axis=1)[None]
        pitch, energy = self._prosody.run(None, {"cut.hidden": aligned, "style": style})
        skipped = _silent_frames(energy[0], opening)
        closing = int(np.argmax(energy[0][::-1] > FADED)) // 2
        is_sentence = ends_sentence(spoken_text(job.words))
        trimmed = 0 if is_sentence else max(closing - round(CLOSING / speed), 0)
        words = None
        if job.options.words:
            is_phoneme = [flag for piece in pieces for flag in (False, *[True] * len(piece), False)]
            starts = edges[:-1][is_phoneme] - SOUND_LEADS
            ends = starts + np.minimum(np.diff(edges)[is_phoneme], LONGEST_SOUND / speed)
            spans = (job.offset + np.maximum(np.array([starts, ends]) - skipped, 0)) * FRAME_SECONDS
            words = list(_word_times(phonemes.words, *spans))
        prosody = ClauseProsody(
            text=features,
            durations=np.diff(edges),
            pitch=pitch[0],
            energy=energy[0],
            style=style,
            skipped=skipped,
            trimmed=trimmed,
        )
        own_pause = (closing - trimmed + OPENING - SOUND_LEADS) * FRAME_SECONDS
        resume = job.resume_after(prosody.frames, own_pause)
        return ProsodyChunk(
            offset=job.offset, speed=speed, bulk=prosody, words=words, resume=resume
        )

    def _known(self, phonemes: Phonemes) -> Phonemes:
        """Without the phonemes that the model has no token for, as in its training."""
        known = [phoneme in self._vocabulary for phoneme in phonemes.text]
        index = list(accumulate(known, initial=0))
        text = "".join(phoneme for phoneme in phonemes.text if phoneme in self._vocabulary)
        words = [WordSpan(word, index[start], index[end]) for word, start, end in phonemes.words]
        return Phonemes(text, words)

    def _encode(self, phonemes: str, mix: Mix) -> tuple[Array, Array, Array]:
        """Each token's duration, hidden state for prosody, and features for the decoder."""
        inputs = {
            "input_ids": np.array([[self._vocabulary[token] for token in EDGE + phonemes + EDGE]]),
            "style": self._styles.style(mix, len(phonemes)),
            "speed": np.ones(1, np.float32),
        }
        (durations,), (hidden,), (features,) = self._text.run(None, inputs)
        return durations.astype(int), hidden.T, features


def cut_to_fit(phonemes: str) -> Iterator[str]:
    """Even pieces that the model can read, cut after punctuation if possible, or else a word."""
    while len(phonemes) > MOST_TOKENS:
        most = min(MOST_TOKENS, 2 * len(phonemes) // 3)
        spaces = [end for end in range(most // 2, most + 1) if phonemes[end - 1] == " "]
        pauses = [end for end in spaces if phonemes[end - 2] in ",;:.!?—…"]
        end = (pauses or spaces or [most])[-1]
        yield phonemes[:end]
        phonemes = phonemes[end:]
    yield phonemes


def _silent_frames(energy: Array, opening: int) -> int:
    """How much of a clause's opening can be left out. `energy` has two values a frame."""
    first_sound = int(np.argmax(energy > energy.min() + AUDIBLE)) // 2
    return max(min(opening - OPENING, first_sound - 1), 0)


def _word_times(words: Sequence[WordSpan], starts: Array, ends: Array) -> Iterator[WordTime]:
    """`starts` and `ends` are each phoneme's, in seconds."""
    for written, first, after in words:
        if any(map(str.isalnum, written)) or (written and first < after):
            end = ends[after - 1] if after else starts[0]
            yield WordTime(word=written, start=starts[first] if first < after else end, end=end)
