"""The fastest Python packages for a config's weights, each run in this process."""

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
import numpy as np
import transformers
from ctranslate2.converters import TransformersConverter
from faster_whisper import BatchedInferencePipeline, WhisperModel
from kokoro_onnx import Kokoro
from piper import PiperVoice

from omni_ray.checkpoint import TOKENIZER_FILES
from omni_ray.cli.bench.material import Clip
from omni_ray.cli.bench.requests import Outcome
from omni_ray.config import Args, Role
from omni_ray.media.raw import pack
from omni_ray.models import open_models
from omni_ray.models.kokoro.voices import STYLE_SIZE, voice_file
from omni_ray.runtime.onnx_session import open_session
from omni_ray.runtime.threads import default_threads

TOKENS = 64
SENTENCE_END = re.compile(r"[^\d][.!?]\W*$|\S\n")


@cache
def files(role: Role, name: str) -> Path:
    """The folder of a transformers checkpoint."""
    (model,) = open_models(Args.model_validate({role: name}))
    extra = ["generation_config.json", "normalizer.json", "preprocessor_config.json"]
    return model.checkpoint.gather([*TOKENIZER_FILES, *extra, *model.weight_files()])


@contextmanager
def converted(folder: Path) -> Iterator[str]:
    """A checkpoint in CTranslate2's layout and int8, for as long as it takes to load."""
    copied = ["tokenizer.json", *(file.name for file in folder.glob("preprocessor_config.json"))]
    with tempfile.TemporaryDirectory() as scratch:
        converter = TransformersConverter(str(folder), copy_files=copied)
        yield converter.convert(scratch, quantization="int8", force=True)


def transcribe(model: WhisperModel, clip: Clip) -> str:
    """Timestamps cost it time and words, so only a clip of several windows has them."""
    options = {"beam_size": 1, "without_timestamps": clip.seconds <= 30}
    segments, _ = model.transcribe(io.BytesIO(clip.data), clip.language, **options)
    return "".join(segment.text for segment in segments)


class FasterWhisper:
    """One request is quickest on every core, and many with a core each, as when `concurrent`."""

    def __init__(self, name: str, concurrent: bool = False) -> None:
        cores = default_threads()
        threads, workers = (1, cores) if concurrent else (cores, 1)
        with converted(files("asr", name)) as folder:
            self._model = WhisperModel(folder, "cpu", cpu_threads=threads, num_workers=workers)

    def transcription(self, clip: Clip) -> Outcome:
        outcome = Outcome(seconds=clip.seconds, text=clip.text, language=clip.language)
        outcome.transcript = transcribe(self._model, clip)
        return outcome

    def batched_transcription(self, clip: Clip) -> Outcome:
        """Its other way with a long file: windows that a VAD has cut, eight at a time."""
        pipeline = BatchedInferencePipeline(self._model)
        segments, _ = pipeline.transcribe(io.BytesIO(clip.data), clip.language, beam_size=1)
        heard = "".join(segment.text for segment in segments)
        return Outcome(seconds=clip.seconds, text=clip.text, transcript=heard)


class PiperPackage:
    name = "Piper"

    def __init__(self, graph: Path) -> None:
        self._voice = PiperVoice.load(graph)
        self._graph = graph

    def on_one_thread(self) -> "PiperPackage":
        """Not a setting that the package has, but quicker when many requests share the cores."""
        other = PiperPackage(self._graph)
        other._voice.session = open_session(str(self._graph), threads=1)
        return other

    def speech(self, text: str) -> Outcome:
        outcome, started = Outcome(self._voice.config.sample_rate), time.perf_counter()
        for sentence in self._voice.synthesize(text):
            outcome.play(sentence.audio_int16_bytes, time.perf_counter() - started)
        return outcome


class KokoroPackage:
    """Its streaming call also makes up to 510 phonemes at once, so a sentence starts no sooner."""

    name = "kokoro-onnx"

    def __init__(self, graph: Path, voice: Path) -> None:
        styles = np.fromfile(voice, "<f4").reshape(-1, 1, STYLE_SIZE)
        with tempfile.NamedTemporaryFile(suffix=".npz") as voices:
            np.savez(voices.name, only=styles)
            self._model = Kokoro(str(graph), voices.name)

    def speech(self, text: str) -> Outcome:
        started = time.perf_counter()
        audio, rate = self._model.create(text, "only")
        (outcome := Outcome(rate)).play(pack(audio), time.perf_counter() - started)
        return outcome


def speech_package(args: Args) -> tuple[PiperPackage | KokoroPackage, str]:
    """The usual package for a config's speech model, and the name of the voice that it has."""
    (model,) = open_models(Args.model_validate({"tts": args.roles["tts"]}))
    path, voice = model.checkpoint.path, model.spec.voices[0]
    graph = next(file for file in model.weight_files() if voice in file or "onnx/" in file)
    if voice_file(voice) in model.checkpoint.files:
        return KokoroPackage(path(graph), path(voice_file(voice))), voice
    path(f"{graph}.json")
    return PiperPackage(path(graph)), voice


class PackageChain:
    """faster-whisper and CTranslate2 in int8, then speech as soon as there is a sentence."""

    def __init__(self, args: Args) -> None:
        self._asr, self._tts = FasterWhisper(args.roles["asr"].model), speech_package(args)[0]
        llm = files("llm", args.roles["llm"].model)
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(llm)
        with converted(llm) as folder:
            self._llm = ctranslate2.Generator(folder, intra_threads=default_threads())

    def conversation(self, clip: Clip) -> Outcome:
        started = time.perf_counter()
        sentence = self._first_sentence(self._asr.transcription(clip).transcript or "")
        written = time.perf_counter() - started
        return Outcome(first=written + (self._tts.speech(sentence).first or 0))

    def _first_sentence(self, question: str) -> str:
        tokenizer, tokens = self._tokenizer, list[int]()
        turn = [{"role": "user", "content": question.strip()}]
        prompt = tokenizer.apply_chat_template(turn, add_generation_prompt=True)["input_ids"]

        def ends(step: Any) -> bool:
            tokens.append(step.token_id)
            return bool(SENTENCE_END.search(tokenizer.decode(tokens)))

        options = {"max_length": TOKENS, "include_prompt_in_result": False, "callback": ends}
        self._llm.generate_batch([tokenizer.convert_ids_to_tokens(prompt)], **options)
        return str(tokenizer.decode(tokens, skip_special_tokens=True))
