import pytest

from omni_ray.cli import main
from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.pipeline import Pipeline
from tests.support import serving


@pytest.mark.parametrize(
    ("task", "reference_model"), [("transcribe", "piper"), ("speak", "whisper")]
)
@pytest.mark.extended
def test_a_server_with_only_one_half_is_checked_against_a_default_model(
    pipeline, capsys, task, reference_model
):
    with serving(Pipeline([pipeline.spec(task)], pipeline.stages)) as server:
        main(["verify", "--url", server.url])
    output = capsys.readouterr().out
    assert reference_model in output
    assert "Word error rate" in output
    assert ("First audio" in output) == (task == "speak")


def test_random_qwen3_asr_weights_fail_it(tiny_asr):
    pipeline = load_pipeline(Args(asr=str(tiny_asr.folders["makers"])))
    with serving(pipeline) as server, pytest.raises(SystemExit, match="rate is over 25%"):
        main(["verify", "--url", server.url])
