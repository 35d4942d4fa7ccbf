import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.errors import InvalidRequest
from omni_ray.text.voice_mix import mix_parts, parse_mix, spell_mix

PARTS = st.tuples(st.text("abf_", min_size=1, max_size=9), st.floats(1e-9, 1e6))


@pytest.mark.parametrize(
    ("name", "mix"),
    [
        ("a", [("a", 1)]),
        ("a(3)", [("a", 1)]),
        ("a+b", [("a", 0.5), ("b", 0.5)]),
        (" a (1.5) + b( .5 ) ", [("a", 0.75), ("b", 0.25)]),
    ],
)
def test_weights_sum_to_one(name, mix):
    assert parse_mix(name) == mix


@pytest.mark.parametrize(
    "name",
    [
        *("", "+", "a+", "a++b", "a(1", "(1)", "a(1)(2)", "a(1)b", "a" * 1001, "+".join("a" * 17)),
        *(f"a({weight})+b" for weight in ("", "0", "-1", "nan", "inf", "1,5", "x")),
    ],
    ids=lambda name: name[:20],
)
def test_a_bad_mix_is_refused(name):
    with pytest.raises(InvalidRequest) as caught:
        parse_mix(name, "speaker")
    assert caught.value.param == "speaker"


@given(st.lists(PARTS, min_size=2, max_size=16))
def test_a_spelt_mix_reads_back(parts):
    assert mix_parts(spell_mix(parts)) == [(name, pytest.approx(w)) for name, w in parts]
