"""Tokenising without injection: a user's text never becomes a control token like `<|im_end|>`."""

import json
import re
from collections import Counter
from collections.abc import Callable
from itertools import count, pairwise
from threading import Lock
from typing import Any, NamedTuple

from cachetools import LRUCache, cached
from tokenizers import Tokenizer

MARKUP = re.compile(r"<.+>|\[.+\]")
TAG = re.compile(r"<[^<>]+>|\[[^\[\]]+\]")
PRIVATE_USE = 0xF0000
CACHED_CHARACTERS, ENTRY_CHARACTERS = 2**21, 200  # an entry takes as much memory as these


class _Piece(NamedTuple):
    """A part of a prompt, from one control token to the next."""

    tokens: list[int]
    size: int  # in the cache


class SafeTokenizer:
    def __init__(self, tokenizer: Tokenizer, caches: bool = False) -> None:
        """If it `caches`, a message that recent prompts had is not tokenised again."""
        self._full = Tokenizer.from_str(tokenizer.to_str())
        self._full.no_truncation()
        self._full.no_padding()
        self.controls: dict[int, str] = {
            number: token.content
            for number, token in tokenizer.get_added_tokens_decoder().items()
            if token.special or MARKUP.fullmatch(token.content)
        }
        self._openers = {token[0] for token in self.controls.values() if token}
        self._plain = _without(self._full, self.controls)
        self._separators = _separators(self._full) & {*self.controls.values()} if caches else set()
        recent = LRUCache[Any, _Piece](CACHED_CHARACTERS * caches, lambda piece: piece.size)
        self._piece = cached(recent, lock=Lock())(self._tokenise_piece)

    def plain(self, text: str) -> list[int]:
        return _encode(self._plain, text).ids  # type: ignore[no-any-return]

    def templated(self, render: Callable[[Any], str], values: Any) -> list[int]:
        """The tokens of `render(values)`. Only the template can write a control token.

        A mark goes after each character in `values` that could begin one, and comes out
        again before encoding. That is one pass, however the tokens nest.
        """
        used = set(json.dumps(values, ensure_ascii=False))
        mark = next(chr(code) for code in count(PRIVATE_USE) if chr(code) not in used)
        marked = render(_translate(values, {ord(c): c + mark for c in self._openers}))
        cuts = [tag.start() for tag in TAG.finditer(marked) if tag[0] in self._separators]
        pieces = (marked[start:end] for start, end in pairwise([0, *cuts, len(marked)]))
        return [token for piece in pieces for token in self._piece(piece, mark).tokens]

    def _tokenise_piece(self, marked: str, mark: str) -> _Piece:
        return _Piece(self._unmarked_tokens(marked, mark), len(marked) + ENTRY_CHARACTERS)

    def _unmarked_tokens(self, marked: str, mark: str) -> list[int]:
        ordinary: list[int] = _encode(self._full, marked.replace(mark, "")).ids
        if mark not in marked:
            return ordinary
        encoding = _encode(self._full, marked)
        real = [
            (token, span)
            for token, span in zip(encoding.ids, encoding.offsets, strict=True)
            # An unknown character, such as the mark, can come out as the control `<unk>`.
            if token in self.controls and self.controls[token] in marked[slice(*span)]
        ]
        if len(real) == sum(token in self.controls for token in ordinary):
            return ordinary
        tokens, position = [], 0
        for token, (start, end) in real:
            tokens += [*self.plain(marked[position:start].replace(mark, "")), token]
            position = end
        return tokens + self.plain(marked[position:].replace(mark, ""))


def _encode(tokenizer: Tokenizer, text: str) -> Any:
    # The batch form releases the GIL.
    return tokenizer.encode_batch([text], add_special_tokens=False)[0]


def _separators(tokenizer: Tokenizer) -> set[str]:
    """The added tokens before which a text can be cut, with no change to its tokens."""
    added = tokenizer.get_added_tokens_decoder().values()
    tags = Counter(tag for token in added for tag in TAG.findall(token.content))
    return {
        token.content
        for token in added
        if tags[token.content] == 1 and not (token.normalized or token.lstrip or token.single_word)
    }


def _without(tokenizer: Tokenizer, controls: dict[int, str]) -> Tokenizer:
    """A copy that reads these tokens' text as ordinary characters."""
    layout = json.loads(tokenizer.to_str())
    for token in layout["added_tokens"]:
        token["special"] = token["id"] in controls
    model = layout["model"]
    if model["type"] == "Unigram":  # whose own vocabulary would match them whole
        for number in controls.keys() & range(len(model["vocab"])):
            model["vocab"][number][1] = -1e9
    copy = Tokenizer.from_str(json.dumps(layout))
    copy.encode_special_tokens = True
    return copy


def _translate(value: Any, table: dict[int, str]) -> Any:
    if isinstance(value, str):
        return value.translate(table)
    if isinstance(value, list):
        return [_translate(item, table) for item in value]
    if isinstance(value, dict):
        return {key.translate(table): _translate(item, table) for key, item in value.items()}
    return value
