"""`consent_1/` was written by `ConsentStore.add` at commit 1b86940. Never regenerate it."""

import hashlib
import shutil
from pathlib import Path

from tests.support import serving
from tests.voices.support import cloner
from tests.voices.test_format_1 import CLIP_SHA256

ID = "cons_18f64e0e74c36d4f64fa7158063b3baa"
FIELDS = {"id": ID, "name": "Tone – form 17", "language": "de-DE", "created_at": 1_798_710_925}


def test_it_opens_whole_and_a_rename_keeps_its_recording(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("consent_1"), tmp_path / "store")
    with serving(cloner().pipeline, voice_store=str(folder)) as server:
        consents = server.openai.audio.voice_consents
        (listed,) = consents.list()
        assert listed.model_dump(include=set(FIELDS)) == FIELDS
        assert consents.update(ID, name="Tone").created_at == FIELDS["created_at"]
    assert hashlib.sha256((folder / f"consents/{ID}.audio").read_bytes()).hexdigest() == CLIP_SHA256
