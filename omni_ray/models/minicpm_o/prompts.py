"""The thinker's vocabulary, and its prompts with their media in place."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from transformers import Qwen2Tokenizer

from omni_ray.engines.prompt import MediaEmbeddings, Prompt
from omni_ray.errors import ConfigError, InvalidRequest
from omni_ray.models.common.prompt_builder import PromptBuilder
from omni_ray.models.minicpm_o.layout import Layout
from omni_ray.models.minicpm_o.llm import Row
from omni_ray.payload import Array, Payload

PLACEHOLDERS = {"audio": "<|audio|>", "image": "<|image_pad|>", "video": "<|video_pad|>"}
# The model's template takes only strings. This goes before it, so that a request's own text can
# still write no control token.
FLATTENING = """\
{%- set flat = namespace(messages=[]) %}
{%- for message in messages %}
    {%- set text %}
        {%- if message.content is string %}{{ message.content }}{% else %}
            {%- for part in message.content %}
                {{- '' if loop.first else '\\n' }}
                {{- part.text if part.type == 'text' else PLACEHOLDERS[part.type] }}
            {%- endfor %}
        {%- endif %}
    {%- endset %}
    {%- set flat.messages = flat.messages + [dict(message, content=text)] %}
{%- endfor %}
{%- set messages = flat.messages -%}
""".replace("PLACEHOLDERS", json.dumps(PLACEHOLDERS))
# The words that it was trained with.
CLONE = "Clone the voice in the provided audio prompt."
ASSIST = "As an assistant, you will speak using this voice style."
DUPLEX_ONLY = ("<|listen|>", "<|turn_eos|>", "<|chunk_eos|>", "<|chunk_tts_eos|>")
CONTROLS = (
    *PLACEHOLDERS.values(),
    *("<|im_start|>", "<|im_end|>", "<|audio_start|>", "<|audio_end|>", "<unit>", "</unit>"),
    *("<image>", "</image>", "<slice>", "</slice>", "<image_id>", "</image_id>"),
    *("<|tts_bos|>", "<|tts_eos|>", "<|tts_pad|>"),
    *DUPLEX_ONLY,
)


class Prompts:
    def __init__(self, layout: Layout, templates: Mapping[str, str]) -> None:
        checkpoint, self._numbers_images = layout.checkpoint, layout.config.use_image_id
        flattened = {name: FLATTENING + template for name, template in templates.items()}
        self.prompter = PromptBuilder(checkpoint, flattened, Qwen2Tokenizer, enable_thinking=False)
        self.plain = self.prompter.safe.plain
        self.tokenizer = self.prompter.tokenizer.backend_tokenizer
        self.ids: dict[str, int] = {name: self.tokenizer.token_to_id(name) for name in CONTROLS}
        if missing := [name for name, number in self.ids.items() if number is None]:
            raise ConfigError(f"the tokenizer of '{checkpoint.name}' lacks {', '.join(missing)}")
        unspoken = checkpoint.json("tokenizer_config.json").get("bad_token_ids", [])
        self.unspoken = np.array([*unspoken, self.ids["<|tts_pad|>"]])

    def with_media(self, tokens: Sequence[int], encoded: Sequence[Payload]) -> Prompt:
        kinds = {self.ids[name]: kind for kind, name in PLACEHOLDERS.items()}
        if [kinds[token] for token in tokens if token in kinds] != [e["kind"] for e in encoded]:
            problem = "the model's chat template has no place for media in one of these messages"
            raise InvalidRequest(problem, "messages")
        waiting, rows, images = iter(encoded), list[Row](), 0
        for token in tokens:
            if token not in kinds:
                rows.append(token)
            elif (item := next(waiting))["kind"] == "audio":
                rows += self.audio(item.bulk.array("rows"))
            elif item["kind"] == "video":
                rows += self._lines([self.picture(frame) for frame in item.bulk["rows"]])
            else:
                rows += self._image(item.bulk.array("rows"), item.need("across", int), images)
                images += 1
        filler = self.ids[PLACEHOLDERS["audio"]]
        media = [
            MediaEmbeddings(n, row[None]) for n, row in enumerate(rows) if not isinstance(row, int)
        ]
        return Prompt([row if isinstance(row, int) else filler for row in rows], media)

    def audio(self, rows: Array) -> list[Row]:
        return [self.ids["<|audio_start|>"], *rows, self.ids["<|audio_end|>"]]

    def picture(self, rows: Array) -> list[Row]:
        return self.tagged("image", rows)

    def tagged(self, tag: str, rows: Sequence[Row] | Array) -> list[Row]:
        return [self.ids[f"<{tag}>"], *rows, self.ids[f"</{tag}>"]]

    def _image(self, slices: Array, across: int, number: int) -> list[Row]:
        name = self.tagged("image_id", self.plain(str(number))) if self._numbers_images else []
        parts = [self.tagged("slice", part) for part in slices[1:]]
        starts = range(0, len(parts), across or 1)
        lines = [[row for part in parts[n : n + across] for row in part] for n in starts]
        return [*name, *self.picture(slices[0]), *self._lines(lines)]

    def _lines(self, lines: list[list[Row]]) -> list[Row]:
        gap = self.plain("\n")
        return [row for line in lines for row in (*gap, *line)][len(gap) :]


def in_voice(conversation: dict[str, Any], otherwise: str = ASSIST) -> str:
    """With the voice's clip at the head of the system message."""
    first, *others = messages = conversation["messages"]
    own, rest = (first["content"], others) if first["role"] == "system" else (otherwise, messages)
    own = [{"type": "text", "text": own}] * bool(own) if isinstance(own, str) else own
    content = [{"type": "text", "text": CLONE}, {"type": "audio"}, *own]
    return json.dumps(conversation | {"messages": [{"role": "system", "content": content}, *rest]})
