"""Loads a checkpoint's tokenizer, without importing torch after the first time."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import transformers

from omni_ray.checkpoint import TOKENIZER_FILES, Checkpoint
from omni_ray.errors import ConfigError
from omni_ray.runtime.disk_cache import cached_json


def load_tokenizer(checkpoint: Checkpoint, kind: Any = None) -> Any:
    """A tokenizer of the class `kind`, or of the one that `AutoTokenizer` chooses.

    Its choice is cached, because `AutoTokenizer` takes seconds to import.
    """
    folder = checkpoint.gather(TOKENIZER_FILES)
    try:
        return _from_folder(folder, kind)
    except ConfigError:
        raise
    except Exception as error:  # tokenizers raises a bare Exception, which names no file
        if found := checkpoint.first_damage(checkpoint.small_files()):
            raise checkpoint.damaged(*found) from None
        files = [file for file in TOKENIZER_FILES if file in checkpoint.files]
        reason = f"{type(error).__name__}: {' '.join(str(error).split())}"
        raise ConfigError(
            f"cannot load the tokenizer of '{checkpoint.name}': {reason}; compare its files "
            f"({', '.join(files) or 'it has none'}) in {folder} with a good copy"
        ) from error


def _from_folder(folder: Path, kind: Any) -> Any:
    def choose() -> str:
        chosen = type(transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False))
        return f"{chosen.__module__}:{chosen.__name__}"

    if kind is None:
        files = [folder / file for file in ("config.json", *TOKENIZER_FILES)]
        key = ["tokenizer class", str(folder), transformers.__version__]
        kind = resolve_name(cached_json(key, [it for it in files if it.exists()], choose))
    return kind.from_pretrained(folder, trust_remote_code=False)
