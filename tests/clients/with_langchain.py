from langchain_openai import ChatOpenAI

from tests.clients.common import URL, run
from tests.snippets import run_snippet

TEXT = "The kettle leaks. I want my money back!"


async def main():
    names = run_snippet("LangChain", URL, "responses", __name__=__name__)
    review = names["Review"]
    assert isinstance(names["review"], review)
    for uses_responses in (None, True):
        options = {"base_url": f"{URL}/v1", "api_key": "unused", "temperature": 0}
        # Its default model gets a forced tool call, and a newer one a JSON schema.
        for named in ({}, {"model": "gpt-4.1"}):
            model = ChatOpenAI(**options, **named, use_responses_api=uses_responses)
            structured = model.with_structured_output(review)
            whole = await structured.ainvoke(TEXT)
            assert isinstance(whole, review), (uses_responses, named, whole)
            assert [part async for part in structured.astream(TEXT)][-1] == whole
        first = await model.ainvoke("What is the capital of France?")
        history = [("user", "What is the capital of France?"), first, ("user", "Say that again.")]
        assert "Paris" in first.text and (await model.ainvoke(history)).text


run(main)
