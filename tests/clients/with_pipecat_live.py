"""Pipecat's Live service: at its defaults, and with a backend that is interrupted."""

from types import SimpleNamespace

from pipecat.frames import frames
from pipecat.processors.filters.identity_filter import IdentityFilter
from pipecat.services.openai.live.llm import OpenAILiveLLMService
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.workers.llm.backend_llm_worker import BackendLLMWorker

from tests.clients.common import SENTENCE, URL, run, until
from tests.clients.pipecat_driver import drive
from tests.snippets import run_snippet

TRANSPORT = SimpleNamespace(input=IdentityFilter, output=IdentityFilter)
REPORT = (
    "Your parcel left the warehouse on Monday. It crossed the mountains by train, "
    "and it will reach your house before the end of the week, if the snow has stopped."
)


def text_of(watcher, kind):
    return "".join(frame.text for frame in watcher.of(kind))


def is_quiet(watcher):
    """Whether the last second of the output was silent."""
    return not any(any(frame.audio) for frame in watcher.of(frames.SpeechOutputAudioRawFrame)[-12:])


async def start(watcher, worker):
    await worker.queue_frame(frames.LLMRunFrame())
    await until(lambda: watcher.of(frames.SpeechOutputAudioRawFrame))


async def at_its_defaults(microphone, watcher, worker):
    await start(watcher, worker)
    await microphone.say(SENTENCE)
    await until(lambda: watcher.of(frames.TTSTextFrame) and not is_quiet(watcher))
    await until(lambda: "close the window" in text_of(watcher, frames.TranscriptionFrame))


async def with_a_backend(microphone, watcher, worker):
    await start(watcher, worker)
    await microphone.say("Where is my parcel?")
    await until(lambda: "warehouse" in text_of(watcher, frames.TTSTextFrame))
    await microphone.say("Wait, stop talking for a moment.")
    await until(lambda: text_of(watcher, frames.TTSTextFrame).count("Your parcel") == 2)
    first = text_of(watcher, frames.TTSTextFrame).rpartition(" Your parcel")[0]
    assert REPORT.startswith(first) and "snow" not in first, first


async def main():
    conversation = run_snippet("Pipecat", URL, "live")["conversation"]
    await drive(conversation(TRANSPORT), at_its_defaults)

    async def report(output):  # the default LLM cannot follow Pipecat's prompt for a backend
        output.text, output.prefers_spoken = REPORT, True
        return output

    settings = OpenAILLMService.Settings(max_completion_tokens=8)
    llm = OpenAILLMService(base_url=f"{URL}/v1", api_key="unused", settings=settings)
    backend = BackendLLMWorker(llm=llm, transform_output=report)
    delegation = OpenAILiveLLMService.ClientDelegation(backend)
    await drive(conversation(TRANSPORT, delegation, "?delegate=always"), with_a_backend)


run(main)
