import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import wer

PAGE = (Path(__file__).parents[1] / "docs/python.md").read_text()


@pytest.mark.heavy
@pytest.mark.extended
def test_the_documented_example_runs_without_ray(tmp_path):
    example = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
    script = f"import sys; sys.modules['ray'] = None\n{example}"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    question, _, answer = output.partition("\n")
    assert wer("Please tell me the capital of France.", question) == 0
    assert "Paris" in answer
