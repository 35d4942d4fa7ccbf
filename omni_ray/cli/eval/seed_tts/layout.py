"""Reads Seed-TTS's lists: en/meta.lst, zh/meta.lst and zh/hardcase.lst."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from omni_ray.cli.eval.lists import Line, find_lists, folder_name, read_lines, read_lists
from omni_ray.cli.eval.selection import SpokenText

# The download's other lists are for voice conversion.
MAIN_LIST, HARD_LIST = "meta.lst", "hardcase.lst"
PATTERNS = (MAIN_LIST, f"*/{MAIN_LIST}", f"seedtts_testset/*/{MAIN_LIST}")
LANGUAGES = ("en", "zh")
USUAL_LINE = "id|prompt text|prompt wav|text"
AUDIO_NAME = re.compile(r".*\.(wav|flac|mp3|ogg|opus|m4a)", re.IGNORECASE)


@dataclass(frozen=True)
class VoicePrompt:
    """The voice to clone."""

    audio: Path
    text: str  # what it says, if the list tells


@dataclass(frozen=True, kw_only=True)
class SeedSentence(SpokenText):
    prompt: VoicePrompt | None


def read_sentences(path: Path, needs_prompts: bool) -> list[SeedSentence]:
    """Every sentence of the whole download, of one language's folder, or of one list."""
    lists = find_lists(path, PATTERNS, f"{MAIN_LIST}, and no en/ or zh/ with one")
    if path.is_dir():
        lists += [hard for it in lists if (hard := it.with_name(HARD_LIST)).is_file()]
    return read_lists(lists, lambda it: _read_list(it, needs_prompts))


def _read_list(path: Path, needs_prompts: bool) -> Iterator[SeedSentence]:
    folder = folder_name(path)
    language = folder if folder in LANGUAGES else ""
    # Lists in other folders must not share a score, or a folder of saved audio.
    subset = "/".join(name for name in (folder, path.stem) if name not in (language, "meta"))
    first_width = 0
    for line in read_lines(path):
        if line.text.startswith("#"):
            continue
        fields = _fields(line)
        # Otherwise a line that has lost its end would pass for a shorter form.
        if len(fields) != (first_width := first_width or len(fields)):
            raise line.error(f"it has {len(fields)} fields, and the first line has {first_width}")
        match fields:
            case [name, prompt_text, prompt_wav, text]:
                pass
            case [name, text, prompt_wav]:
                prompt_text = ""
            case [name, text]:
                prompt_text = prompt_wav = ""
            case _:
                raise line.error(f"it must be `{USUAL_LINE}`")
        if not text:
            raise line.error("it has no text to say")
        if not name or re.search(r"[/\\\0]", name):
            raise line.error(f"its id, {name!r}, cannot be a file's name")
        if needs_prompts and not prompt_wav:
            raise line.error("it has no prompt to clone; use --voice for a preset voice")
        prompt = VoicePrompt(line.file(prompt_wav), prompt_text) if needs_prompts else None
        name = name.removesuffix(".wav")
        yield SeedSentence(id=name, text=text, language=language, subset=subset, prompt=prompt)


def _fields(line: Line) -> list[str]:
    """A line's fields, less the fifth, which is a person's recording of the text."""
    fields = [field.strip() for field in line.text.split("|")]
    if len(fields) == 5 and (not fields[4] or AUDIO_NAME.fullmatch(fields[4])):
        return fields[:4]
    return fields
