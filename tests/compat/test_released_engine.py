"""The torch engine's released names still compute what they did."""

import numpy as np
import pytest
import torch

from omni_ray.runtime import Runtime
from tests.engines.test_engines import tiny
from tests.sampled import CPU

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


async def test_the_released_decode_steps_equal_transformers(tmp_path):
    from omni_ray.engines.fixed import FixedSteps
    from omni_ray.engines.packed import Cache, run_packed
    from omni_ray.engines.stepper import Context, Stepper

    model, ids = tiny("qwen3", tmp_path).requires_grad_(False), [4, 8, 15, 16, 23]
    body, rows = model.model, model.model.embed_tokens(torch.tensor(ids))
    expected = body(inputs_embeds=rows[None]).last_hidden_state[0]

    steps, cache = FixedSteps(body, CPU, False), Cache()
    ours = [run_packed(body, [cache], [rows[:4]]), steps.run([cache], rows[None, 4:])[0]]
    torch.testing.assert_close(torch.cat(ours), expected[3:], atol=1e-4, rtol=0)

    def embed(tokens):
        return body.embed_tokens(torch.tensor(tokens))

    stepper = Stepper(body, model.lm_head, embed, CPU, Runtime("talker", 1), 2, False)
    token, states = await stepper.step(Context(unread=ids), lambda row: int(row.argmax()), 2)
    assert token == model.lm_head(expected[-1]).argmax()
    np.testing.assert_allclose(states, expected[3:], atol=1e-4)


def test_the_released_code_samplers_keep_their_rules():
    from omni_ray.models.cosyvoice3 import lm, recipe
    from omni_ray.models.minicpm_o import speech_lm

    logits, rng = np.array([0.0, 30, 29]), np.random.default_rng(0)
    assert lm.draw(logits, [], recipe.Redraws(top_k=1), rng) == 1
    assert lm.draw(logits, [1], recipe.Redraws(top_k=1), rng) == 2
    assert [speech_lm.draw(logits, recent, 0, True, rng) for recent in ([], [1])] == [1, 2]
