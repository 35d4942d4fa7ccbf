import pytest

from omni_ray.api.signing import Signer
from omni_ray.errors import InvalidRequest

SIGNER = Signer("a secret")
YEAR_2100 = 4_102_444_800
# Made by the code at commit b299fd4.
RELEASED = {
    "Grüß Gott. 你好": "audio_4102444800.eJxzLzq85_B8Bff8khI9hSd7FzxduhcAXxIKLw"
    ".acd0196aa4156957034da890171fd0ad",
    '{"instructions": "Be brief."}': "ek_4102444800.eJyrVsrMKy4pKk0uyczPK1ayUlBySlVIKspMTdNTqgUAn3o"
    "KDQ.ca71473a1b10019ad2e46310b85bfa14",
    "": "audio_4102444800.eJwDAAAAAAE.836bb016c88ca3394170497c9152e96f",
}
EXPIRED = "audio_1.eJzzyNQDAAHbAOA.0ef424c1b82ce722d5c93770ff19ef1d"


@pytest.mark.parametrize(("text", "sealed"), RELEASED.items())
def test_the_release_and_this_code_make_and_accept_the_same_ids(text, sealed):
    kind = sealed.partition("_")[0]
    assert SIGNER.open(kind, sealed, "id") == text
    assert SIGNER.seal(kind, text, YEAR_2100) == sealed


def test_an_expired_id_is_refused():
    with pytest.raises(InvalidRequest, match="this audio id has expired"):
        SIGNER.open("audio", EXPIRED, "id")


@pytest.mark.parametrize(
    "sealed",
    [
        "",
        "audio_1",
        RELEASED[""][:-1],
        RELEASED[""] + "=",
        RELEASED[""] + "é",
        EXPIRED.replace("audio_1", f"audio_{YEAR_2100}"),
        SIGNER.seal("ek", "", YEAR_2100),
        Signer("another").seal("audio", "", YEAR_2100),
    ],
)
def test_a_changed_or_foreign_id_is_refused(sealed):
    with pytest.raises(InvalidRequest, match="this audio id is not from this server") as caught:
        SIGNER.open("audio", sealed, "id")
    assert caught.value.param == "id"
