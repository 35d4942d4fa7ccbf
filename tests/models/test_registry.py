"""Families in other packages. The one here is the text of docs/architecture.md."""

import re
import sys
import tomllib
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from deployments.launch.preflight import read_config
from omni_ray.config import Args
from omni_ray.errors import ConfigError
from omni_ray.in_process import load_pipeline
from omni_ray.models import open_models, registry
from omni_ray.pipeline import Job, Voice
from omni_ray.streams import stream_of
from tests.scripted import Mortal, collect, joined
from tests.support import samples, serving

ROOT = Path(__file__).parents[2]
SECTION = (ROOT / "docs/architecture.md").read_text().partition("## Adding a family")[2]


def block(language):
    return re.search(rf"```{language}\n(.*?)```", SECTION, re.DOTALL)[1]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays a package out as pip does."""

    def install(module, source, entries):
        (site := tmp_path / "site" / f"{module}-1.dist-info").mkdir(parents=True)
        (site / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
        lines = [f"{name} = {target}" for name, target in entries.items()]
        (site / "entry_points.txt").write_text("\n".join([f"[{registry.GROUP}]", *lines]))
        (site.parent / f"{module}.py").write_text(source)
        monkeypatch.syspath_prepend(site.parent)
        monkeypatch.delitem(sys.modules, module, raising=False)

    for name in ("roles", "_installed"):  # as in a new process
        monkeypatch.setattr(registry, name, cache(getattr(registry, name).__wrapped__))
    return install


@pytest.fixture
def checkpoint(install, tmp_path):
    entries = tomllib.loads(block("toml"))["project"]["entry-points"][registry.GROUP]
    install("tones", block("python"), entries)
    (folder := tmp_path / "my-tones").mkdir()
    (folder / "tones.json").write_text('{"hertz": 220}')
    return str(folder)


def test_the_documented_family_speaks_through_the_api(checkpoint):
    with serving(load_pipeline(Args(tts={"model": checkpoint, "seconds": 0.5}))) as server:
        audio, rate = samples(server.say("a, m"))
    assert len(audio) == rate
    assert [np.abs(np.fft.rfft(half)).argmax() * 2 for half in np.split(audio, 2)] == [220, 440]


async def test_the_documented_family_resumes_to_the_sample(checkpoint):
    pipeline = load_pipeline(Args(tts=checkpoint))

    def speak():
        text = stream_of({"text": word} for word in ("one", "?", "two", "three"))
        return collect(pipeline.speak(Job(), text, Voice("sine")))

    whole = joined(await speak())
    for stage in ("talker", "vocoder"):
        pipeline.stages[stage] = Mortal(pipeline.stages[stage], [1, 1])
    np.testing.assert_array_equal(joined(await speak()), whole)


def test_the_documented_config_opens_it(checkpoint, monkeypatch):
    monkeypatch.chdir(Path(checkpoint).parent)
    Path("tones.yaml").write_text(block("yaml"))
    (application,) = read_config(Path("tones.yaml"), {})["applications"]
    (model,) = open_models(Args(**application["args"]))
    assert (model.spec.voices, model.options.seconds) == (("sine",), 0.2)


def test_its_options_and_role_are_checked(checkpoint):
    with pytest.raises(ConfigError, match=r"args\.tts\.second: unknown key"):
        open_models(Args(tts={"model": checkpoint, "second": 1}))
    with pytest.raises(ConfigError, match="is a set of tones; put it under tts"):
        open_models(Args(asr=checkpoint))


@pytest.mark.parametrize(
    "source",
    [
        "import no_such_module",
        "Family = 3",
        "class Family:\n    role = 'tts'",
        "from omni_ray.models.base import Model\nclass Family(Model): ...",
        "from omni_ray.models.base import Model\nclass Family(Model):\n    role = 'singer'",
    ],
)
def test_a_broken_package_is_logged_and_stops_no_other(install, checkpoint, caplog, source):
    install("broken", source, {"broken": "broken:Family"})
    assert open_models(Args(tts=checkpoint))[0].spec.voices == ("sine",)
    assert "the model family broken:Family cannot be used" in caplog.text


def test_other_packages_are_offered_a_checkpoint_first(checkpoint):
    assert next(iter(registry.roles().items())) == ("tones:Tones", "tts")


@pytest.mark.parametrize("installed", [True, False])
def test_our_families_are_the_projects_entry_points(install, monkeypatch, installed):
    if not installed:
        monkeypatch.setattr(registry, "entry_points", lambda group: [])
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    found = {f"{family.__module__}:{family.__name__}" for family in registry.families()}
    assert found >= set(project["entry-points"][registry.GROUP].values())
