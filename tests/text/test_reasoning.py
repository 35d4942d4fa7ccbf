import pytest

from omni_ray.text.reasoning import ReasoningFilter, unclosed_block


@pytest.mark.parametrize(
    ("prompt", "reply", "answer"),
    [
        ("", "<think>\nHm.\n</think>\n\nYes.\n", "Yes.\n"),
        ("", "\n<think></think>Yes.", "Yes."),
        ("", "[THINK]Not </think> yet[/THINK] Yes.", "Yes."),
        ("", "<think>Hm.</think><think>Hm.</think><b>", "<b>"),
        ("", "<think>Cut short </thi", ""),
        ("assistant\n<think>\n", "Hm <</think>\nYes.", "Yes."),
        ("assistant\n<think>\n", "Cut short", ""),
        ("assistant\n<think>\n\n</think>\n\n", " Yes.", " Yes."),
        ("", "The tag is <think>, as in </think>.", "The tag is <think>, as in </think>."),
        ("", " <thin", " <thin"),
        ("", "<tool_call>", "<tool_call>"),
    ],
)
@pytest.mark.parametrize("size", [1, 3, 100])
def test_only_a_leading_think_block_is_dropped(prompt, reply, answer, size):
    reasoning = ReasoningFilter(unclosed_block(prompt))
    pieces = [reasoning.feed(reply[n : n + size]) for n in range(0, len(reply), size)]
    assert "".join(pieces) + reasoning.finish() == answer
