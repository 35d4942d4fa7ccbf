"""Splits an utterance into sentences or clauses, for `split_granularity`."""

from collections.abc import Iterable

from omni_ray.text.clauses import ClauseCutter, ends_sentence


class SentenceSplitter:
    """An incremental splitter. Its cuts do not depend on how the text arrives."""

    def __init__(self, at_clauses: bool) -> None:
        self._at_clauses = at_clauses
        self._cutter = ClauseCutter()
        self._held: list[str] = []

    def feed(self, text: str) -> list[str]:
        """The sentences that this text completes."""
        return self._group(self._cutter.feed(text))

    def finish(self) -> list[str]:
        return self._group(self._cutter.finish()) + self._take()

    def _group(self, clauses: Iterable[str]) -> list[str]:
        sentences = []
        for clause in clauses:
            self._held.append(clause)
            if self._at_clauses or ends_sentence(clause):
                sentences += self._take()
        return sentences

    def _take(self) -> list[str]:
        text, self._held = "".join(self._held).strip(), []
        return [text] if text else []
