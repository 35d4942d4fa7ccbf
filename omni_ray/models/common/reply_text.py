"""Turns a reply's tokens into its visible text and tool calls, as they are generated."""

from collections.abc import Collection, Sequence

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from omni_ray.messages import ChatOptions
from omni_ray.models.common.prompt_builder import RenderedPrompt
from omni_ray.text.clauses import closing_mark
from omni_ray.text.reasoning import THINK_MARKS, ReasoningFilter
from omni_ray.text.reply import ReplyParser
from omni_ray.text.tool_calls import CALL_OPENERS, OTHER_MARKUP, ParsedToolCall


class ReplyVocabulary:
    """A tokenizer, and which of its tokens are not a reply's text."""

    def __init__(self, tokenizer: Tokenizer, stop_tokens: Collection[int]) -> None:
        self.tokenizer = tokenizer
        added = tokenizer.get_added_tokens_decoder().items()
        special = {n for n, token in added if token.special and token.content not in CALL_OPENERS}
        self.hidden = frozenset({*stop_tokens, *special})
        marks = {*THINK_MARKS, *THINK_MARKS.values()}
        self.think_marks = frozenset(n for n, token in added if token.content in marks)
        self.tool_markup = frozenset(n for n, token in added if token.content in OTHER_MARKUP)

    def ends_clause(self, token: int) -> bool:
        text = self.tokenizer.decode([token])
        return "\n" in text or bool(closing_mark(text))


class ReplyText:
    """One reply. `shown` counts the tokens whose text has all been returned."""

    def __init__(
        self, vocabulary: ReplyVocabulary, rendered: RenderedPrompt, options: ChatOptions
    ) -> None:
        self.tokens: list[int] = []
        self.shown = self.reasoning = 0
        self.parser = ReplyParser.of(options.conversation, options.stop)
        self._filter = ReasoningFilter(rendered.think_closer)
        self.parser.feed(self._filter.feed(rendered.prefill))
        self._vocabulary, self._min_tokens = vocabulary, options.min_tokens
        self._wants_json = "json_format" in options.conversation
        self._decoder = DecodeStream(skip_special_tokens=False)

    def add(self, tokens: Sequence[int]) -> str:
        """Append tokens, up to any stop string. Returns the text that may now be shown."""
        text, vocabulary = "", self._vocabulary
        for token in tokens:
            self.tokens.append(token)
            self.parser.may_stop = len(self.tokens) > self._min_tokens
            is_mark = token in vocabulary.think_marks and not self._filter.answering
            is_markup = token in vocabulary.tool_markup and self.parser.hides_calls
            if is_mark or is_markup or token not in vocabulary.hidden:
                piece = self._decoder.step(vocabulary.tokenizer, token) or ""
                text += self.parser.feed(self._filter.feed(piece))
                if self._filter.thinking or (piece and self._filter.dropped_all):
                    self.reasoning = len(self.tokens)
            if self.parser.stopped:
                break
            if not (self.parser.holding or self._filter.holding):
                self.shown = len(self.tokens)
        return text

    @property
    def is_in_json(self) -> bool:
        """Whether it has begun the JSON of a `json_format`."""
        return self._wants_json and self._filter.answering and not self.parser.hides_calls

    def finish(self, ending: Sequence[int] = ()) -> tuple[str, list[ParsedToolCall]]:
        """The rest of the text, and the tool calls. `ending` is more text, not the model's."""
        pieces = [self._decoder.step(self._vocabulary.tokenizer, token) or "" for token in ending]
        text = self.parser.feed(self._filter.finish() + "".join(pieces))
        rest, calls = self.parser.finish()
        if not (self.parser.calling or self.parser.stopped):
            self.shown = len(self.tokens)
        return text + rest, calls
