"""The schema of the Serve application's `args`, and helpers to check and patch a config."""

import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyAddress,
    RootModel,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from omni_ray.errors import ConfigError

Role = Literal["asr", "llm", "tts", "omni"]
BargeIn = Literal["words", "voice"]  # what it takes to interrupt a Realtime answer
WatermarkMethod = Literal["audioseal", "perth"]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
# Strict, or YAML's `yes` would pass for 1.
Count = Annotated[int, Field(gt=0, strict=True)]
Seconds = Annotated[float, Field(gt=0, le=1e9, strict=True)]
Port = Annotated[Count, Field(le=65_535)]
# From text only, or YAML's 1 would pass for 0.0.0.1.
IpAddress = Annotated[IPvAnyAddress, BeforeValidator(str)]
ICE_SERVER_URL = re.compile(
    r"(stun|turns?):[\w.-]+(:\d{1,5})?|turn:[\w.-]+(:\d{1,5})?\?transport=(udp|tcp)"
    r"|turns:[\w.-]+(:\d{1,5})?\?transport=tcp"
)
S = TypeVar("S", bound="Settings")


class Settings(BaseModel):
    """A section of a config: read-only, with unknown keys refused."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class ModelConfig(Settings):
    """One model of a role. Keys beyond these are options, which the model's family checks."""

    model_config = ConfigDict(extra="allow")

    model: Name
    revision: Name | None = None
    threads: Annotated[Count, Field(le=1024)] | None = None
    aliases: tuple[Name, ...] = ()
    name: Name | None = None  # what clients call it, instead of `model`

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"model": value} if isinstance(value, str) else value

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


def _one_or_several(value: Any) -> ModelConfig | tuple[ModelConfig, ...]:
    """Validate as one shape only. A union would report each fault once for each of its members."""
    if not isinstance(value, list | tuple):
        return ModelConfig.model_validate(value)
    if not value:
        raise ValueError("the list is empty; name a model, or leave the key out")
    return TypeAdapter(tuple[ModelConfig, ...]).validate_python(value)


RoleConfig = Annotated[ModelConfig | tuple[ModelConfig, ...], BeforeValidator(_one_or_several)]


class ModelEntry(NamedTuple):
    role: Role
    config: ModelConfig
    where: str  # its path in the config, such as `args.llm[1]`


class WatermarkConfig(Settings):
    method: WatermarkMethod = "audioseal"
    model: Name | None = "facebook/audioseal"  # None only for Perth: its makers' package
    revision: Name | None = None
    message: Annotated[int, Field(ge=0, lt=2**16, strict=True)] = 0

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        value = {"method": value} if isinstance(value, str) else value
        is_perth = isinstance(value, Mapping) and value.get("method") == "perth"
        return {"model": None, **value} if is_perth else value

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        if self.method == "perth" and self.message:
            raise ValueError("perth carries no `message`; only audioseal does")
        if not self.model and self.method == "audioseal":
            raise ValueError("audioseal needs a `model`; leave the key out for the default")
        if not self.model and self.revision:
            raise ValueError("a `revision` needs a `model` on the hub")
        return self


class TurnDetectorConfig(Settings):
    """A Smart Turn v3 checkpoint, which `semantic_vad` then consults."""

    model: Name
    revision: Name | None = None
    file: Name = "smart-turn-v3.2-cpu.onnx"

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"model": value} if isinstance(value, str) else value


class Pronunciation(Settings):
    """How to say a word or phrase. A voice that takes phonemes prefers `ipa`."""

    say: Annotated[str, Field(max_length=500)] | None = None  # a respelling; "" is silent
    ipa: Annotated[Name, Field(max_length=500)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if isinstance(value, str):
            is_ipa = len(value) > 2 and value[0] == value[-1] == "/"
            return {"ipa": value[1:-1]} if is_ipa else {"say": value}
        if not isinstance(value, Mapping) or all(part is None for part in value.values()):
            raise ValueError(f"give a respelling or /IPA/, in quotes; YAML read it as {value!r}")
        return value


class LexiconConfig(RootModel[dict[Annotated[Name, Field(max_length=100)], Pronunciation]]):
    """Pronunciations, by the word or phrase as it is written."""

    @model_validator(mode="before")
    @classmethod
    def _text_keys(cls, value: Any) -> Any:
        if not isinstance(value, Mapping):
            raise ValueError("it takes a mapping of words to pronunciations, such as `SQL: sequel`")
        for key, said in value.items():
            if not isinstance(key, str):
                raise ValueError(f"put the word for {said!r} in quotes; YAML read it as {key!r}")
            if not any(map(str.isalnum, key)):
                raise ValueError(f"{key!r} has no letter or digit")
        return value


class IceServerConfig(Settings):
    """A STUN or TURN server, for a gateway that is behind a NAT."""

    url: Name
    username: Name | None = None
    credential_env: Name | None = None  # the variable that holds a TURN server's password

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        if not ICE_SERVER_URL.fullmatch(self.url):
            raise ValueError("write `stun:HOST:PORT`, `turn:HOST:PORT` or `turns:HOST:PORT`")
        if self.url.startswith("turn") and not (self.username and self.credential_env):
            raise ValueError("a TURN server needs a `username` and a `credential_env`")
        return self


class WebRtcConfig(Settings):
    """How a WebRTC call's UDP packets reach its gateway."""

    host: IpAddress | None = None  # to listen on; by default, the one that the request came to
    announced_host: IpAddress | None = None  # that clients send to, if a NAT maps it to `host`
    ports: tuple[Port, Port] | None = None  # the first and the last; each call takes one
    ice_servers: tuple[IceServerConfig, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.ports and self.ports[0] > self.ports[1]:
            raise ValueError("`ports` is the first port and then the last")
        if self.announced_host and self.announced_host.is_unspecified:
            raise ValueError("`announced_host` must be an address that clients can reach")
        kinds = [server.url[:4] for server in self.ice_servers]
        if len(set(kinds)) < len(kinds):
            raise ValueError("`ice_servers` takes at most one STUN server and one TURN server")
        return self


class Limits(Settings):
    """Size limits and timeouts, each for one request or session.

    But `requests` and `sessions` are for one gateway replica, and `voices` is for the store.
    """

    audio_bytes: Count = 256 * 2**20
    audio_seconds: Seconds = 4 * 3600
    speech_characters: Count = 100_000
    text_characters: Count = 1_000_000
    media_parts: Count = 64
    json_depth: Annotated[Count, Field(le=128)] = 32
    requests: Count = 32
    stage_seconds: Seconds = 120
    step_seconds: Seconds = 90
    ping_seconds: Annotated[Seconds, Field(ge=0.2)] = 0.4
    start_tries: Count = 1
    client_seconds: Seconds = 300
    upload_seconds: Seconds = 30
    fetch_seconds: Seconds = 60
    sessions: Count = 32
    buffer_seconds: Annotated[Seconds, Field(ge=1)] = 300
    idle_seconds: Seconds = 600
    backlog_seconds: Annotated[Seconds, Field(ge=1)] = 10
    voices: Count = 1000
    choices: Count = 16
    drain_seconds: Seconds = 25
    store_seconds: Seconds = 10

    @property
    def explicit(self) -> tuple[int | None, int | None]:
        """`requests` and `sessions`, if the config sets them. Otherwise they follow what fits."""
        given = self.model_dump(exclude_unset=True)
        return given.get("requests"), given.get("sessions")


class Args(Settings):
    asr: RoleConfig | None = None
    llm: RoleConfig | None = None
    tts: RoleConfig | None = None
    omni: ModelConfig | None = None
    watermark: WatermarkConfig | None = None
    voice_store: Name | None = None
    limits: Limits = Limits()
    cors_origins: tuple[Name, ...] = ()
    media_hosts: tuple[Annotated[str, StringConstraints(pattern=r"^[^/\s*@]+$")], ...] = ()
    turn_detector: TurnDetectorConfig | None = None
    speaker_encoder: Name | bool = True  # a folder with its weights; false turns diarization off
    barge_in: BargeIn = "words"
    captions: Annotated[bool, Field(strict=True)] = True
    idle_prompt: Annotated[Name, Field(max_length=1000)] | None = None  # or else the LLM words it
    lexicon: LexiconConfig | None = None
    webrtc: WebRtcConfig = WebRtcConfig()

    @field_validator("omni", mode="before")
    @classmethod
    def _only_one(cls, value: Any) -> Any:
        if isinstance(value, list | tuple):
            raise ValueError("it takes one model; only asr, llm and tts take a list")
        return value

    @field_validator("speaker_encoder", mode="before")
    @classmethod
    def _folder_or_flag(cls, value: Any) -> Any:
        if not (isinstance(value, bool) or (isinstance(value, str) and value.strip())):
            raise ValueError("it takes a folder, or false")
        return value

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        if not self.roles:
            raise ValueError("name at least one model, under asr, llm, tts or omni")
        if self.omni and len(self.roles) > 1:
            raise ValueError("omni fills every role, so leave out asr, llm and tts")
        if self.turn_detector and not (self.asr or self.omni):
            raise ValueError("turn_detector needs a model that listens, under asr or omni")
        return self

    @property
    def roles(self) -> dict[Role, ModelConfig]:
        """Each role's default model, which is its first."""
        defaults: dict[Role, ModelConfig] = {}
        for entry in self.entries:
            defaults.setdefault(entry.role, entry.config)
        return defaults

    @property
    def entries(self) -> list[ModelEntry]:
        """Every model, role by role, in the config's order."""
        entries = []
        for role in get_args(Role):
            given = getattr(self, role)
            if isinstance(given, tuple):
                entries += [ModelEntry(role, c, f"args.{role}[{n}]") for n, c in enumerate(given)]
            elif given:
                entries.append(ModelEntry(role, given, f"args.{role}"))
        return entries


def parse(kind: type[S], values: object, where: str) -> S:
    """Validate part of a config, with one line that names each key at fault."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise ConfigError(explain(error, where, list(kind.model_fields))) from None


def explain(error: ValidationError, where: str, known: list[str] | None = None) -> str:
    faults = []
    for fault in error.errors():
        problem = fault["msg"].removeprefix("Value error, ").partition(" or instance of")[0]
        problem = problem.replace("a valid tuple", "a list")
        if fault["type"] == "extra_forbidden":
            problem = "unknown key"
            if known and len(fault["loc"]) == 1:
                problem += f" (known here: {', '.join(known)})"
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in fault["loc"])
        faults.append(f"{where}{path}: {problem}")
    return "; ".join(faults)


def merge_patch(
    base: Mapping[str, Any],
    patch: Mapping[str, Any],
    nullable: Collection[str] = (),
    atomic: Collection[str] = (),
) -> dict[str, Any]:
    """JSON Merge Patch (RFC 7386): mappings merge, other values replace, and null removes a key.

    Under a `nullable` key, null is a value. Under an `atomic` one, a mapping replaces the old.
    """
    merged = dict(base)
    for key, value in patch.items():
        if isinstance(value, Mapping):
            old = base.get(key)
            kept = old if isinstance(old, Mapping) and key not in atomic else {}
            merged[key] = merge_patch(kept, value, nullable, atomic)
        elif value is None and key not in nullable:
            merged.pop(key, None)
        else:
            merged[key] = value
    return merged
