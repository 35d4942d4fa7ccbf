import subprocess
import sys

HEAVY = {"numpy", "onnxruntime", "ray", "soundfile", "torch", "transformers"}


def test_help_imports_nothing_heavy():
    script = (
        "import sys, omni_ray.cli as cli; cli.build_parser().format_help(); print(*sys.modules)"
    )
    assert not HEAVY & set(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )
