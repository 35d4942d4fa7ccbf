"""The released modules that need vLLM still import. `tests/compat` checks all the others."""

import pytest

from tests.compat.released import NAMES, check_names

pytest.importorskip("vllm")


@pytest.mark.smoke
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("module", [name for name in NAMES if "vllm_" in name])
def test_every_released_name_imports(module):
    check_names(module)
