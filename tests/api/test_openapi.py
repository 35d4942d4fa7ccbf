import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.support import serving

OPERATIONS = [
    ("POST", "/v1/audio/transcriptions"),
    ("POST", "/v1/audio/translations"),
    ("POST", "/v1/audio/speech"),
    ("POST", "/v1/chat/completions"),
]
COSTLY_OPERATIONS = [
    ("POST", "/v1/audio/speech/batch"),
    ("POST", "/v1/responses"),
    ("POST", "/v1/messages"),
    ("POST", "/v1/messages/count_tokens"),
]


def test_the_docs_describe_the_real_fields(api):
    document = api.http.get("/openapi.json").json()
    schemas = document["components"]["schemas"]

    def fields(path, content_type="application/json"):
        body = document["paths"][path]["post"]["requestBody"]["content"][content_type]
        return schemas[body["schema"]["$ref"].rpartition("/")[2]]["properties"].keys()

    assert fields("/v1/audio/speech") >= {"input", "speed", "seed", "word_timestamps"}
    assert fields("/v1/audio/translations", "multipart/form-data") >= {"file", "prompt"}
    assert fields("/v1/chat/completions") >= {"messages", "audio", "tools", "stream_options"}
    assert fields("/v1/audio/speech/batch") >= {"items", "voice", "references"}
    assert "input" in schemas["SpeechBatchItem"]["required"]
    assert fields("/v1/audio/voice_consents", "multipart/form-data") >= {"recording", "language"}
    assert fields("/v1/responses") >= {"input", "instructions", "text", "previous_response_id"}
    assert fields("/v1/messages") >= {"system", "max_tokens", "stop_sequences", "output_config"}
    assert "max_tokens" not in fields("/v1/messages/count_tokens")
    assert "AnthropicErrorBody" in str(
        document["paths"]["/v1/messages"]["post"]["responses"]["4XX"]
    )
    assert api.http.get("/docs").status_code == 200


@pytest.fixture(scope="module")
def schema(pipeline):
    with serving(pipeline, limits={"speech_characters": 60}) as server:
        yield schemathesis.openapi.from_url(f"{server.url}/openapi.json")


@pytest.mark.parametrize(
    ("method", "path", "mode"),
    [
        *((*operation, mode) for operation in OPERATIONS for mode in GenerationMode),
        *(
            pytest.param(*operation, mode, marks=pytest.mark.extended)
            for operation in COSTLY_OPERATIONS
            for mode in GenerationMode
        ),
        ("GET", "/v1/models/{name}", GenerationMode.POSITIVE),  # any name is valid
    ],
)
def test_schemathesis_finds_no_server_error(api, schema, method, path, mode):
    clip = api.say("Hello.")

    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    @given(schema[path][method].as_strategy(generation_mode=mode), st.booleans())
    def check(case, plausible):
        body = case.body
        if isinstance(body, dict):
            if plausible:  # or nearly every case would end at its made-up names
                for name in ("model", "voice", "speaker", "language", "languages", "ref_audio"):
                    body.pop(name, None)
                body.update({"file": clip} if "file" in body else {})
            if path == "/v1/responses":
                body["max_output_tokens"] = 4
            elif path == "/v1/messages":
                body["max_tokens"] = 4
            elif "messages" in body:
                body["max_completion_tokens"] = 4
        response = case.call(timeout=120)
        assert response.status_code < 500, response.text
        assert b'"server_error"' not in response.content
        assert b'"api_error"' not in response.content

    check()
