"""Builds the thinker's prompts: its control tokens, and media embeddings in their places."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
from transformers import Qwen2Tokenizer

from omni_ray.engines.prompt import MediaEmbeddings, Prompt
from omni_ray.errors import ConfigError, InvalidRequest
from omni_ray.messages import ContentPart, Conversation, Embeddings, EncodedMedia
from omni_ray.models.common.media_digest import digest_of
from omni_ray.models.common.prompt_builder import PromptBuilder
from omni_ray.models.minicpm_o.layout import MiniLayout
from omni_ray.models.minicpm_o.llm import ThinkerRow
from omni_ray.models.minicpm_o.messages import EncodedSlices
from omni_ray.payload import Array

PLACEHOLDERS = {"audio": "<|audio|>", "image": "<|image_pad|>", "video": "<|video_pad|>"}
# The model's template takes only strings. Content parts are flattened inside the template, so
# that a request's own text still cannot produce a control token.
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
# The system prompts that it was trained with.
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


class MiniPrompts:
    def __init__(
        self, layout: MiniLayout, templates: Mapping[str, str], caches: bool = False
    ) -> None:
        checkpoint, self._numbers_images = layout.checkpoint, layout.config.use_image_id
        flattened = {name: FLATTENING + template for name, template in templates.items()}
        self.builder = PromptBuilder(
            checkpoint, flattened, Qwen2Tokenizer, caches, enable_thinking=False
        )
        self.plain = self.builder.safe.plain
        self.tokenizer = self.builder.tokenizer.backend_tokenizer
        self.ids: dict[str, int] = {name: self.tokenizer.token_to_id(name) for name in CONTROLS}
        if missing := [name for name, number in self.ids.items() if number is None]:
            raise ConfigError(f"the tokenizer of '{checkpoint.name}' lacks {', '.join(missing)}")
        unspoken = checkpoint.json("tokenizer_config.json").get("bad_token_ids", [])
        self.unspoken = np.array([*unspoken, self.ids["<|tts_pad|>"]])

    def with_media(self, tokens: Sequence[int], encoded: Sequence[EncodedMedia]) -> Prompt:
        """Replace each placeholder token with the next media input's embeddings."""
        kinds = {self.ids[name]: kind for kind, name in PLACEHOLDERS.items()}
        if [kinds[token] for token in tokens if token in kinds] != [e.kind for e in encoded]:
            problem = "the model's chat template has no place for media in one of these messages"
            raise InvalidRequest(problem, "messages")
        remaining, rows, images = iter(encoded), list[ThinkerRow](), 0
        media: list[MediaEmbeddings] = []
        for token in tokens:
            if token not in kinds:
                rows.append(token)
                continue
            item, start = next(remaining), len(rows)
            embeddings = Embeddings.of(item.bulk).rows
            if item.kind == "audio":
                rows += self.audio(embeddings)
            elif item.kind == "video":
                rows += self._lines([self.picture(frame) for frame in embeddings])
            else:
                rows += self._image(embeddings, EncodedSlices.of(item).across, images)
                images += 1
            digest, added = digest_of(item), enumerate(rows[start:], start)
            embedded = ((n, row) for n, row in added if not isinstance(row, int))
            media += [MediaEmbeddings(n, row[None], digest=digest) for n, row in embedded]
        filler = self.ids[PLACEHOLDERS["audio"]]
        return Prompt([row if isinstance(row, int) else filler for row in rows], media)

    def audio(self, rows: Array) -> list[ThinkerRow]:
        return [self.ids["<|audio_start|>"], *rows, self.ids["<|audio_end|>"]]

    def picture(self, rows: Array) -> list[ThinkerRow]:
        return self.tagged("image", rows)

    def tagged(self, tag: str, rows: Sequence[ThinkerRow] | Array) -> list[ThinkerRow]:
        return [self.ids[f"<{tag}>"], *rows, self.ids[f"</{tag}>"]]

    def _image(self, slices: Array, across: int, number: int) -> list[ThinkerRow]:
        """An image's number, its overview, and then a line for each row of its slices."""
        name = self.tagged("image_id", self.plain(str(number))) if self._numbers_images else []
        parts = [self.tagged("slice", part) for part in slices[1:]]
        starts = range(0, len(parts), across or 1)
        lines = [[row for part in parts[n : n + across] for row in part] for n in starts]
        return [*name, *self.picture(slices[0]), *self._lines(lines)]

    def _lines(self, lines: list[list[ThinkerRow]]) -> list[ThinkerRow]:
        gap = self.plain("\n")
        return [row for line in lines for row in (*gap, *line)][len(gap) :]


def in_voice(conversation: Conversation, default_system: str = ASSIST) -> Conversation:
    """Put a placeholder for the voice's clip at the head of the system message."""
    messages = list(conversation["messages"])
    system = messages.pop(0)["content"] if messages[0]["role"] == "system" else default_system
    if isinstance(system, str):
        system = [{"type": "text", "text": system}] if system else []
    content: list[ContentPart] = [{"type": "text", "text": CLONE}, {"type": "audio"}, *system]
    return {**conversation, "messages": [{"role": "system", "content": content}, *messages]}
