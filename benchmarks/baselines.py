"""Two other ways to run the default config's weights, each in this process."""

import io
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import ctranslate2
import torch
import transformers
from ctranslate2.converters import TransformersConverter
from faster_whisper import WhisperModel, decode_audio
from piper import PiperVoice

from benchmarks.server import default_args
from omni_ray.checkpoint import TOKENIZER_FILES
from omni_ray.cli.bench.material import Clip
from omni_ray.cli.bench.requests import Outcome
from omni_ray.config import Args, Role
from omni_ray.models import open_models
from omni_ray.runtime.threads import default_threads

TOKENS = 64
SENTENCE_END = re.compile(r"[^\d][.!?]\W*$|\S\n")


@cache
def files(role: Role, name: str = "") -> Path:
    (model,) = open_models(Args.model_validate({role: name or default_args().roles[role]}))
    if role == "tts":
        (voice,) = model.weight_files()
        return model.checkpoint.path(voice)
    extra = ["generation_config.json", "normalizer.json", "preprocessor_config.json"]
    return model.checkpoint.gather([*TOKENIZER_FILES, *extra, *model.weight_files()])


@contextmanager
def converted(folder: Path) -> Iterator[str]:
    """A checkpoint in CTranslate2's layout and int8, for as long as it takes to load."""
    with tempfile.TemporaryDirectory() as scratch:
        converter = TransformersConverter(str(folder), copy_files=["tokenizer.json"])
        yield converter.convert(scratch, quantization="int8", force=True)


def transcribe(model: WhisperModel, clip: Clip) -> str:
    """Timestamps cost it time and words, so only a clip of several windows has them."""
    options = {"beam_size": 1, "without_timestamps": clip.seconds <= 30}
    segments, _ = model.transcribe(io.BytesIO(clip.data), clip.language, **options)
    return "".join(segment.text for segment in segments)


class Baseline:
    """Runs the benchmark's tasks as `Requests` does, without a server. Piper speaks."""

    def __init__(self) -> None:
        self.voice = PiperVoice.load(files("tts"))
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(files("llm"))

    def transcribe_clip(self, clip: Clip, concurrent: bool = False) -> str:
        raise NotImplementedError

    def first_words(self, question: str) -> str:
        """The text that it has generated when it starts to speak."""
        raise NotImplementedError

    def speech(self, text: str) -> Outcome:
        outcome, started = Outcome(self.voice.config.sample_rate), time.perf_counter()
        for sentence in self.voice.synthesize(text):
            outcome.play(sentence.audio_int16_bytes, time.perf_counter() - started)
        return outcome

    def transcription(self, clip: Clip) -> Outcome:
        outcome = Outcome(seconds=clip.seconds, text=clip.text, language=clip.language)
        outcome.transcript = self.transcribe_clip(clip, concurrent=True)
        return outcome

    def conversation(self, clip: Clip) -> Outcome:
        started = time.perf_counter()
        reply = self.first_words(self.transcribe_clip(clip))
        next(iter(self.voice.synthesize(reply)), None)
        return Outcome(first=time.perf_counter() - started)

    def prompt(self, question: str) -> list[int]:
        turn = [{"role": "user", "content": question.strip()}]
        encoding = self.tokenizer.apply_chat_template(turn, add_generation_prompt=True)
        return list(encoding["input_ids"])


class Tuned(Baseline):
    """faster-whisper and CTranslate2 in int8. It speaks as soon as it has a sentence."""

    def __init__(self) -> None:
        super().__init__()
        cores = default_threads()
        with converted(files("asr")) as folder:
            # One request is quickest on every core, and many with a core each.
            self._alone = WhisperModel(folder, "cpu", cpu_threads=cores)
            self._concurrent = WhisperModel(folder, "cpu", cpu_threads=1, num_workers=cores)
        with converted(files("llm")) as folder:
            self._llm = ctranslate2.Generator(folder, intra_threads=cores)

    def transcribe_clip(self, clip: Clip, concurrent: bool = False) -> str:
        return transcribe(self._concurrent if concurrent else self._alone, clip)

    def first_words(self, question: str) -> str:
        prompt, tokens = self.tokenizer.convert_ids_to_tokens(self.prompt(question)), list[int]()

        def ends(step: Any) -> bool:
            tokens.append(step.token_id)
            return bool(SENTENCE_END.search(self.tokenizer.decode(tokens)))

        options = {"max_length": TOKENS, "include_prompt_in_result": False, "callback": ends}
        self._llm.generate_batch([prompt], **options)
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))


class Plain(Baseline):
    """transformers in float32. It speaks once it has the whole reply."""

    def __init__(self) -> None:
        super().__init__()
        transformers.logging.set_verbosity_error()
        self._processor: Any = transformers.WhisperProcessor.from_pretrained(files("asr"))
        self._asr: Any = transformers.WhisperForConditionalGeneration.from_pretrained(files("asr"))
        self._llm: Any = transformers.AutoModelForCausalLM.from_pretrained(
            files("llm"), dtype=torch.float32
        )

    def transcribe_clip(self, clip: Clip, concurrent: bool = False) -> str:
        audio = decode_audio(io.BytesIO(clip.data))
        features = self._processor(audio, sampling_rate=16_000, return_tensors="pt").input_features
        tokens = self._asr.generate(features, language=clip.language, task="transcribe")
        return str(self._processor.decode(tokens[0], skip_special_tokens=True))

    def first_words(self, question: str) -> str:
        prompt = self.prompt(question)
        tokens = self._llm.generate(torch.tensor([prompt]), max_new_tokens=TOKENS, do_sample=False)
        return str(self.tokenizer.decode(tokens[0, len(prompt) :], skip_special_tokens=True))
