"""The typed messages between the gateway and the stages. Each is a `Payload` underneath.

    task        gateway      encoder       thinker          talker       vocoder
    transcribe  AudioInput   EncodedMedia  TranscriptChunk
    diarize     SpeechSpans  SpeakerEmbeddings
    chat        MediaInput   EncodedMedia  ReplyChunk       TalkerChunk  AudioChunk
    speak       TextInput                                   TalkerChunk  AudioChunk
    watermark   AudioChunk                                               AudioChunk
    duplex      DuplexInput  Chunk         DuplexText       TalkerChunk  DuplexAudio

Each column is what that stage sends. A family subclasses a chunk to add what only its own next
stage reads.
"""

from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict, TypeVar

from omni_ray.payload import Array, Message, Payload

StageName = Literal["encoder", "thinker", "talker", "vocoder"]
Task = Literal["transcribe", "chat", "speak", "duplex"]
MediaKind = Literal["audio", "image", "video"]
FinishReason = Literal["stop", "length", "tool_calls"]
T = TypeVar("T")
Stream = AsyncGenerator[T, None]
Chunks = Stream[Payload]
REPLY_SHARE = 4  # `ChatOptions.leave_room` keeps a quarter of the context free
LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


# A conversation, in the dicts that a Hugging Face chat template takes.


class ContentPart(TypedDict):
    """Text, or the place of the request's next media input."""

    type: Literal["text"] | MediaKind
    text: NotRequired[str]


class ChatMessage(TypedDict):
    role: str
    content: str | list[ContentPart]
    name: NotRequired[str]  # of its author
    tool_calls: NotRequired[list[dict[str, Any]]]
    tool_call_id: NotRequired[str]


class JsonFormat(TypedDict):
    """The reply must be JSON. Without a `schema`, it may be any object."""

    name: NotRequired[str]
    description: NotRequired[str]
    schema: NotRequired[dict[str, Any]]
    strict: NotRequired[bool]


class Conversation(TypedDict):
    messages: list[ChatMessage]
    tools: NotRequired[list[dict[str, Any]]]  # in OpenAI's shape, with `strict` only if it is true
    must_call: NotRequired[str | bool]  # a tool's name, or True for any
    single_call: NotRequired[bool]  # the reply may call only one tool
    barred_tools: NotRequired[list[str]]  # the names of tools that `tool_choice: none` rules out
    json_format: NotRequired[JsonFormat]
    template_kwargs: NotRequired[dict[str, Any]]  # more variables for the chat template


def tool_names(conversation: Conversation) -> list[str]:
    """The tools that a reply may call, in the request's order."""
    return [tool["function"]["name"] for tool in conversation.get("tools") or ()]


# Options: what one stage is told about a request, once.


class TranscribeOptions(Message):
    language: str | None = None  # a code; None detects it
    prompt: str = ""
    temperature: float = 0.0
    translate: bool = False
    words: bool = False  # whether to time each word
    logprobs: bool = False  # whether to report each token's
    languages: Sequence[str] = ()  # if any, the codes that detection chooses among


class SamplingOptions(Message):
    """None leaves the model's default."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None


class ChatOptions(Message):
    conversation: Conversation
    sampling: SamplingOptions | None = None
    max_tokens: int | None = None
    logit_bias: Sequence[tuple[int, float]] = ()
    stop: Sequence[str] = ()
    stop_tokens: Sequence[int] = ()  # beside the model's own
    reports_stop: bool = False  # `stop_string` must be right, even if that costs a remote LLM more
    leave_room: bool = False  # refuse a prompt that leaves the reply little of the context
    spoken: bool = False  # the model's own talker reads the reply
    logprobs: int | None = None  # report each token's, with so many of the likeliest tokens
    ignore_eos: bool = False
    min_tokens: int = 0
    count_only: bool = False  # generate nothing: the one chunk has the `prompt_tokens`


class DuplexOptions(Message):
    instructions: str = ""
    spoken: bool = False


class ReadingOptions(Message):
    """How to read a text aloud: for a talker, or for an omni model's thinker."""

    normalise: bool = True  # whether to spell out numbers, dates, units and the like
    lexicon: str | None = None  # the config's `LexiconConfig`, as JSON


class TalkerOptions(ReadingOptions):
    voice: str = ""
    speed: float = 1.0
    words: bool = False  # whether to time each word
    ref_text: str = ""  # what a cloned voice's clip says
    instructions: str = ""  # how to speak
    live: bool = False  # the text is still being generated


class VocoderOptions(Message):
    voice: str = ""
    defer_watermark: bool = False  # the audio will be stretched, and then sent back to be marked


# Inputs: what the gateway streams to the first stage of a route.


class TextInput(Message):
    """The next piece of a text to speak. It may be cut anywhere."""

    text: str


class AudioInput(Message):
    """Mono float32 samples: a window of a recording, or a chat's clip."""

    kind: Literal["audio"] = "audio"
    audio: Array
    sample_rate: int
    start: float = 0.0  # seconds into the recording
    # The VAD's probability for each frame. With it, `Pipeline.transcribe` checks the transcript.
    speech: Array | None = None


class FramesInput(Message):
    kind: Literal["image", "video"]
    frames: Array  # [frames, height, width, 3] bytes
    seconds_per_frame: float = 0.0
    sound: AudioInput | None = None  # a video's sound track; it starts with the first frame


MediaInput = AudioInput | FramesInput


def media_input(fields: Mapping[str, Any]) -> MediaInput:
    is_audio = fields.get("kind", "audio") == "audio"
    return AudioInput.of(fields) if is_audio else FramesInput.of(fields)


class SpeechSpans(AudioInput):
    """Audio, and the spans of it that each need a speaker embedding. They may overlap."""

    spans: Array  # [spans, 2]: each one's first sample, and the one after its last


class VoiceClip(Message):
    """A voice to clone, as the bytes of an audio file."""

    clip: bytes


class DuplexInput(AudioInput):
    """One unit of a duplex conversation: `DuplexSpec.unit_seconds` of the caller's audio."""

    frames: Array | None = None  # an image
    text: str | None = None  # typed by the caller
    hush: bool = False  # the model must end its turn


# Chunks: what a stage streams back.


class Chunk(Message):
    """One delta of a stage's output. Large tensors go in `bulk`, for the next stage alone."""

    offset: int = 0  # must be given: where it starts, in the stream's own unit, rising strictly
    turn: int | None = None  # the host fills in the request's
    # This many inputs, counted from the first, are never needed again. The gateway then forgets
    # them, and every earlier chunk.
    consumed: int | None = None
    ends: bool = False  # it ends an utterance
    # The family's own dataclass, for a replica that takes the call over. It comes back in
    # `Call.emitted`, and reaches neither the next stage nor the client.
    resume: Payload | None = None


class EncodedMedia(Chunk):
    """The encoder's features for one media input."""

    kind: MediaKind = "audio"
    start: float = 0.0
    seconds: float = 0.0
    bulk: Payload


class Embeddings(Message):
    """The usual bulk of `EncodedMedia`: rows that replace tokens in a language model's prompt."""

    rows: Array


class VoiceFeatures(Chunk):
    """The encoder's features of a `VoiceClip`, for one later stage. See `Call.voice`."""

    to: StageName


class SpeakerEmbeddings(Chunk):
    """The encoder's answer to one `SpeechSpans`. The gateway clusters it, so it is not bulk."""

    embeddings: Array  # [spans, size], each of length 1


class WordTime(Message):
    """In seconds from the start of the recording, or of the spoken stream."""

    word: str
    start: float
    end: float
    tokens: Sequence[int] = ()


class TokenLogprob(Message):
    """A token and its log probability, before temperature, penalties and constraints."""

    token: bytes  # its text in UTF-8, which may be part of a character
    logprob: float


class TextEnding(Message):
    """The probabilities of what might follow a transcript's last word. They hold its prosody."""

    stop: float  # a mark that ends a sentence
    more: float  # a comma, an ellipsis or another word; the rest is for no mark at all


class UtteranceLanguage(Message):
    """The language of one stretch of a window, in seconds from the window's start."""

    start: float
    end: float
    language: str
    probability: float


class WindowEvidence(Message):
    """What a thinker noticed as it decoded a window. The gateway judges the transcript by it."""

    looped: bool = False  # the text repeated itself until its tokens ran out
    heard_at: Array | None = None  # rising seconds into the window at which its words were said
    words: Sequence[WordTime] = ()  # with rough times, by which to cut the text at a pause
    utterances: Sequence[UtteranceLanguage] = ()  # if the window might change language


class TranscriptChunk(Chunk):
    """The thinker's transcript of one window. It begins with a space if its script has them."""

    text: str
    tokens: Sequence[int] = ()
    language: str | None = None
    start: float = 0.0
    end: float = 0.0
    words: Sequence[WordTime] | None = None  # when asked for
    logprob: float = 0.0  # the mean of its tokens'
    no_speech: float = 0.0  # a probability
    language_probability: float | None = None  # if the language was detected in this window
    ending: TextEnding | None = None  # from a model that gives it
    logprobs: Sequence[TokenLogprob] | None = None  # one for each of `tokens`, when asked for
    evidence: WindowEvidence | None = None  # from a thinker that gives one chunk for each window
    speaker: str | None = None  # who says all of it; the gateway fills it in, when asked


class TurnEndChunk(Chunk):
    """The turn detector's verdict on a pause. The gateway makes it, so no stage sees one."""

    probability: float  # that the speaker has finished


class ToolInvocation(Message):
    name: str
    arguments: str = "{}"  # JSON


class SampledLogprob(TokenLogprob):
    top: Sequence[TokenLogprob] = ()  # the likeliest tokens in its place, best first


class ReplyChunk(Chunk):
    """The thinker's next tokens of a chat reply. `offset` counts the tokens before them."""

    text: str
    tokens: Sequence[int] = ()
    logprobs: Sequence[SampledLogprob] | None = None  # when asked for
    # Only the last chunk has these.
    finish_reason: FinishReason | None = None
    stop_string: str | None = None  # the one that ended the reply
    prompt_tokens: int = 0
    completion_tokens: int | None = None  # from a thinker whose offsets do not count tokens
    tool_calls: Sequence[ToolInvocation] | None = None

    @property
    def output_tokens(self) -> int:
        """The length of the reply, for usage, if this is its last chunk."""
        return self.offset if self.completion_tokens is None else self.completion_tokens


class DuplexText(ReplyChunk):
    """The thinker's answer to one `DuplexInput`. While it listens, there is no `reply`.

    Its `prompt_tokens` and `tokens` are those of this unit alone.
    """

    unit: int  # the input's number
    reply: int | None = None  # the number of the model's turn; `ends` ends it
    segment: int | None = None  # the unit whose text this one's audio will say


class TalkerChunk(Chunk):
    """What a talker sends its vocoder: a `CodesChunk`, or a subclass with latents in `bulk`."""

    words: Sequence[WordTime] | None = None  # that it says


class CodesChunk(TalkerChunk):
    codes: Array  # discrete speech tokens: [frames], or [frames, codebooks]


class AudioChunk(Chunk):
    """The vocoder's mono float32 samples. A word comes no later than its audio."""

    audio: Array
    sample_rate: int
    words: Sequence[WordTime] | None = None


class DuplexAudio(AudioChunk):
    """The audio for one `DuplexText`, whose numbers it repeats."""

    unit: int
    reply: int | None = None
    segment: int | None = None
