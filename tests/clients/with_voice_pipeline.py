import io

import numpy as np
import soundfile
from agents import Agent, ModelSettings, Runner, function_tool

from tests.clients.common import URL, run, speech
from tests.snippets import run_snippet


async def ask_aloud(names):
    names["agent"].model_settings.temperature = 0  # its other defaults stay
    for question, word in [("What is the capital of France?", "Paris"), ("And of Italy?", "")]:
        audio = await names["answer"](np.frombuffer(speech(question), "<i2"))
        soundfile.write(file := io.BytesIO(), audio.ravel(), 24_000, format="WAV")
        transcriptions = names["client"].audio.transcriptions
        heard = await transcriptions.create(model="whisper-1", file=file.getvalue())
        assert heard.text and word in heard.text, heard.text


async def call_a_tool():
    numbers = []

    @function_tool
    def look_up_order(number: int) -> str:
        """Get an order's status by its number."""
        numbers.append(number)
        return "It has shipped."

    settings = ModelSettings(tool_choice="look_up_order", temperature=0)
    agent = Agent(name="Shop", tools=[look_up_order], model_settings=settings)
    # Left to itself, the default model would repeat its call.
    agent.tool_use_behavior = "stop_on_first_tool"
    called = await Runner.run(agent, "What is the status of order 52?")
    agent.model_settings.tool_choice = "none"
    answered = await Runner.run(agent, called.to_input_list())
    assert numbers == [52] and answered.final_output, (numbers, answered.final_output)
    assert answered.context_wrapper.usage.input_tokens


async def main():
    await ask_aloud(run_snippet("OpenAI Agents", URL, "responses"))
    await call_a_tool()


run(main)
