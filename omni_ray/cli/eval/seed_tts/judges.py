"""The judge transcribes the server's speech. It is a model in this process, or another server."""

from collections.abc import Iterable
from typing import Protocol

from omni_ray.cli import reference_models
from omni_ray.cli.client import Client
from omni_ray.cli.eval.audio import RATE
from omni_ray.cli.eval.local_work import local_work
from omni_ray.cli.eval.server import ServedModel, choose_model
from omni_ray.cli.workers import run_jobs
from omni_ray.errors import OmniError
from omni_ray.payload import Array


class Judge(Protocol):
    name: str

    def transcribe(self, audio: Array, language: str) -> str: ...


class LocalJudge:
    """It loads at once, so that a wrong model or language is found before any request."""

    def __init__(self, model: str, languages: Iterable[str]) -> None:
        self.name = model or reference_models.MODELS["asr"]
        try:
            for language in languages:
                reference_models.asr_language(language, self.name)
        except OmniError as error:
            raise OmniError(f"the judge: {error}") from None

    def transcribe(self, audio: Array, language: str) -> str:
        with local_work():
            return reference_models.transcribe(audio, RATE, language, self.name)


class RemoteJudge:
    def __init__(self, client: Client, model: str) -> None:
        try:
            self.name = choose_model(client, "transcribe", model, "--judge-model")
        except OmniError as error:
            raise OmniError(f"the judge: {error}") from None
        self._model = ServedModel(client, self.name)

    def transcribe(self, audio: Array, language: str) -> str:
        def request(wav: bytes) -> str:
            return self._model.transcribe("speech.wav", wav, language)

        # A job of its own, so that a busy judge is asked again without new speech.
        (outcome,) = run_jobs([reference_models.wav(audio, RATE)], request, 1)
        if outcome.error:
            raise outcome.error
        return outcome.result or ""
