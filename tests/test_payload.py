import pickle
from collections import ChainMap, UserDict
from types import MappingProxyType

import numpy as np
import pytest
import torch

from omni_ray.errors import BadPayload
from omni_ray.payload import Payload, Reference, split_batch


@pytest.mark.parametrize("kind", [dict, MappingProxyType, UserDict, ChainMap, Payload])
def test_any_mapping_is_accepted_and_nested_ones_too(kind):
    payload = Payload(kind({"bulk": kind({"inner": kind({"n": 3})}), "words": [kind({"at": 1})]}))
    assert payload.bulk["inner"].need("n", int) == 3
    assert payload["words"][0].need("at", float) == 1.0


def test_it_is_read_only_but_leaves_the_source_writable():
    source = np.zeros(3)
    payload = Payload(latent=source)
    with pytest.raises(TypeError):
        payload["latent"] = 1
    with pytest.raises(ValueError, match="read-only"):
        payload["latent"][0] = 1
    source[0] = 1


@pytest.mark.parametrize("rate", [24_000, np.int64(24_000), np.array(24_000), torch.tensor(24_000)])
def test_sample_rate_is_a_plain_int(rate):
    assert type(Payload(audio=np.zeros(2), sample_rate=rate)["sample_rate"]) is int


@pytest.mark.parametrize(
    "fields",
    [{}, {"sr": 16_000}, *({"sample_rate": bad} for bad in (16e3, True, "1", torch.tensor([1])))],
)
def test_sample_rate_is_never_guessed(fields):
    with pytest.raises(BadPayload, match="sample_rate"):
        Payload(fields, audio=np.zeros(2))


def test_a_missing_or_wrong_field_is_named():
    with pytest.raises(BadPayload, match="lacks the field 'latent'"):
        Payload(text="").array("latent")
    with pytest.raises(BadPayload, match="'text' must be str"):
        Payload(text=1).need("text", str)
    with pytest.raises(BadPayload, match="'thing' is a set"):
        Payload(thing={1})


def test_splitting_gives_each_its_rows_and_all_the_scalars():
    batch = {
        "states": torch.arange(6).reshape(2, 3),
        "text": ["a", "b"],
        "meta": UserDict(rate=torch.tensor(8), gain=0.5, last=True, ids=np.array([7, 9])),
    }
    first, second = split_batch(MappingProxyType(batch), 2)
    assert (first["states"].tolist(), second["states"].tolist()) == ([0, 1, 2], [3, 4, 5])
    assert (first["text"], second["text"]) == ("a", "b")
    assert dict(first["meta"]) == {"rate": 8, "gain": 0.5, "last": True, "ids": 7}
    assert dict(second["meta"]) == {"rate": 8, "gain": 0.5, "last": True, "ids": 9}
    with pytest.raises(BadPayload, match="'states' has 2 rows in a batch of 3"):
        split_batch(batch, 3)


def test_it_pickles_without_the_gateways_state_and_prints_no_values():
    payload = Payload(text="secret", bulk=Reference("handle", remake=lambda: None))
    assert vars(pickle.loads(pickle.dumps(payload))["bulk"]) == vars(Reference("handle"))
    assert "secret" not in repr(payload)
