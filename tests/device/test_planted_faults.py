"""Faults that pass on a CPU, planted in the LLM's engine. The pretend GPU must catch each."""

import pytest
import torch

from benchmarks.gpu_check.check import BATCH_TOLERANCE
from benchmarks.gpu_check.decoders import compare_decoder
from omni_ray.engines.torch import runner
from omni_ray.engines.torch.decoder import PagedDecoder
from omni_ray.errors import ConfigError
from omni_ray.runtime.device import Placement
from tests.device.serving import serving


def plant(monkeypatch, owner, name, fault):
    """`fault` is given the real function, and then its arguments."""
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: fault(real, *args))


def test_a_tensor_left_on_the_host(monkeypatch, tmp_path):
    monkeypatch.setattr(Placement, "tensor", lambda self, values: torch.tensor(values))
    with pytest.raises(ConfigError, match="same device"), serving("llm", tmp_path):
        pass


def test_a_copy_to_the_host_inside_a_graph(monkeypatch, tmp_path):
    def skips_padding(real, self, rows, positions, slots, table):
        return real(self, rows, positions, slots, table[: int(table[:, 1].count_nonzero())])

    plant(monkeypatch, PagedDecoder, "_forward", skips_padding)
    with pytest.raises(ConfigError, match="while a graph is captured"), serving("llm", tmp_path):
        pass


async def test_a_copy_to_the_host_for_each_stream(monkeypatch, tmp_path):
    def checks_each_row(real, logits, *rest):
        assert not any(row.isnan().any() for row in logits)
        return real(logits, *rest)

    plant(monkeypatch, runner, "sample_batch", checks_each_row)
    with serving("llm", tmp_path) as served:
        await served.load.run(1)
        served.assert_few_copies()
        await served.run_together()
    with pytest.raises(AssertionError, match=r"is_nonzero in .*checks_each_row"):
        served.assert_few_copies()


async def test_a_python_value_frozen_into_a_graph(monkeypatch, tmp_path):
    def keeps_start(real, self, spans, *rest):
        self.start = spans[0][0].length if spans else 0
        return real(self, spans, *rest)

    def counts_from_start(real, self, rows, positions, *rest):
        return real(self, rows, torch.arange(len(rows), device=rows.device) + self.start, *rest)

    plant(monkeypatch, PagedDecoder, "_inputs", keeps_start)
    plant(monkeypatch, PagedDecoder, "_forward", counts_from_start)
    with serving("llm", tmp_path) as served:
        await served.load.run(1)
    with pytest.raises(AssertionError, match="graphs differ"):
        served.assert_graphs_equal_eager()


def test_streams_that_share_kv_blocks(monkeypatch, tmp_path):
    def reads_the_first_streams_blocks(real, self, rows, positions, slots, table):
        mixed = torch.cat([table[:, :3], table[:1, 3:4].expand(len(table), 1), table[:, 4:]], 1)
        return real(self, rows, positions, slots, mixed)

    plant(monkeypatch, PagedDecoder, "_forward", reads_the_first_streams_blocks)
    with serving("llm", tmp_path) as served:
        assert not compare_decoder(served.probes.decoders[0])["error"] < BATCH_TOLERANCE["cuda"]


async def test_a_batch_that_works_only_when_retried_alone(monkeypatch, tmp_path):
    def takes_one(real, self, tokens):
        (_,) = tokens
        return real(self, tokens)

    plant(monkeypatch, runner.PackedRunner, "decode", takes_one)
    with serving("llm", tmp_path) as served:
        assert all(reply.tokens for reply in await served.run_together())
    assert "too many values" in served.probes.failed_batches[0]
