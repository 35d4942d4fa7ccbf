from omni_ray.pipeline import Pipeline
from tests.models.remote_llm.asking import remote_pipeline
from tests.order_agent import check_order_agent
from tests.scripted import Either
from tests.support import serving
from tests.upstream import calls, says


def test_the_order_agent_in_the_docs(pipeline, upstream):
    """Real speech both ways. The LLM's answer has a call in it, which must not be heard."""
    leaked = '{"name": "look_up_order", "arguments": {"number": 52}}'
    upstream.script(
        calls("look_up_order", number=52),
        lambda body: says(f"{body['messages'][-1]['content']} {leaked}"),
    )
    remote = remote_pipeline(upstream)
    thinker = Either(chat=remote.stages["thinker"], otherwise=pipeline.stages["thinker"])
    specs = [*remote.specs, pipeline.spec("transcribe"), pipeline.spec("speak")]
    with serving(Pipeline(specs, {**pipeline.stages, "thinker": thinker})) as server:
        check_order_agent(server)
    assert "52" in upstream.requests[0]["messages"][-1]["content"]
