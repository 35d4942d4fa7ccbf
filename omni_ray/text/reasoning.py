"""Removes the reasoning that a model writes in a think block, before its answer."""

from collections.abc import Mapping

# Each opening mark and its closing mark: Qwen and DeepSeek, Mistral, Gemma 4, and Seed.
THINK_MARKS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<|channel>": "<channel|>",
    "<seed:think>": "</seed:think>",
}
# Hosted models' habits, and gpt-oss's channels from a server that does not parse them.
MORE_THINK_MARKS = THINK_MARKS | {
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<|channel|>analysis": "final<|message|>",
}


def unclosed_block(prompt: str) -> str:
    """The mark that will close the think block that a prompt opens at its end, if it does."""
    end = prompt.rstrip()
    return next((close for mark, close in THINK_MARKS.items() if end.endswith(mark)), "")


class ReasoningFilter:
    """An incremental filter. Only a block that begins the reply is reasoning.

    `closer` is the mark that ends a block that the prompt has opened.
    """

    def __init__(self, closer: str = "", marks: Mapping[str, str] = THINK_MARKS) -> None:
        self._marks = marks
        self._reasoned = bool(closer)
        self.answering = False
        self._closer, self._held = closer, ""

    @property
    def thinking(self) -> bool:
        return bool(self._closer)

    @property
    def holding(self) -> bool:
        """Whether it holds text that may yet prove to be the answer's."""
        return bool(self._held) and not self.thinking

    @property
    def dropped_all(self) -> bool:
        """Whether all the text so far was a think block."""
        return self._reasoned and not (self.answering or self.holding)

    def feed(self, text: str) -> str:
        return text if self.answering else "".join(map(self._read, text))

    def finish(self) -> str:
        """Any text that only began like a mark. Reasoning that was cut short gives nothing."""
        held, self._held = self._held, ""
        return "" if self._closer else held

    def _read(self, character: str) -> str:
        if self.answering:
            return character
        self._held += character
        if self._closer:
            self._held = self._held[-len(self._closer) :]
            if self._held == self._closer:
                self._closer = self._held = ""
            return ""
        start = self._held.lstrip()
        if self._reasoned:
            self._held = start  # the space after a block belongs to the block
        if start in self._marks:
            self._reasoned, self._closer, self._held = True, self._marks[start], ""
        elif not any(mark.startswith(start) for mark in self._marks):
            self.answering = True
            return self.finish()
        return ""


def without_reasoning(reply: str) -> str:
    reasoning = ReasoningFilter()
    return reasoning.feed(reply) + reasoning.finish()
