// Words an error for a person, from its `code` and `param`.

// An error in the API's shape. The page's own have codes too.
export class ApiError extends Error {
  constructor({ code, param, message, requestId, retryAfter }) {
    super(message ?? code);
    Object.assign(this, { code, param, requestId, retryAfter });
  }
}

const BY_CODE = {
  unreachable: "The server cannot be reached. Check your connection, and that it is still running.",
  timeout: "The server took too long to answer. Try again.",
  connection_lost: "The connection to the server was lost. Try again.",
  upload_failed: "The upload did not get through. The server may be down, or the file larger than it takes.",
  socket_refused: "The server would not start a conversation. It may be full, or behind a proxy that blocks WebSockets.",
  unreadable_file: "The browser cannot read this. If it is a folder, choose the files inside it.",
  invalid_api_key: "The server needs a valid API key. Enter one, and try again.",
  origin_not_allowed: "The server does not trust this page's address. Whoever runs it can add the address to cors_origins.",
  client_stalled: "The upload stalled. Check your connection, and try again.",
  overloaded: "The server is busy. Try again in a moment.",
  loading: "The server is still loading its models. It will be ready soon.",
  shutting_down: "The server is stopping. Try again once it is back.",
  temporary_folder_full: "The server has run out of disk space. Try a smaller file, or tell whoever runs it.",
  model_not_found: "The server no longer has that model. Reload the page to see what it has now.",
  model_not_loaded: "The server is changing its models. Try again in a moment.",
  model_removed: "The server is changing its models. Reload the page in a moment.",
  model_behind: "The model cannot keep up on this server, so it will miss some of what you say.",
  stage_timeout: "The model took too long. The server may be overloaded, so try again in a moment.",
  stage_unavailable: "A model is not running on the server just now. Try again in a moment.",
  no_audio: "The model made no sound for that. Try other words.",
  voice_exists: "A voice already has that name. Choose another, or delete that voice first.",
  voice_not_found: "That voice no longer exists. Choose another.",
  voice_store_failed: "The server cannot read its stored voices just now. Try again in a moment.",
  input_audio_buffer_commit_empty: "Nothing was recorded. Speak, and then finish your turn.",
  context_length_exceeded: "That is more than the model can read at once. Shorten your message or the instructions.",
  too_large: "That is larger than this server takes. Try something shorter.",
};

// By the code, and then the last part of `param`.
const BY_FIELD = {
  invalid_request: {
    file: "No sound could be read from this file. It may be damaged, or not be a recording. WAV, MP3, M4A and most videos work.",
    audio_sample: "This clip cannot be used. It must be a recording of 1 to 30 seconds, with a voice in it.",
    name: "That name cannot be stored. Use letters, digits and spaces. If it has only those, the server is full of voices: delete one.",
    voice: "That voice is not available. Choose another, or add one under Voices if the model clones.",
    language: "The transcriber does not know that language. Choose another.",
  },
  too_large: {
    file: "This recording is longer or larger than the server takes. Split it, and try the parts.",
    audio_sample: "This clip is too large. It must be under 10 MB.",
    input: "This text is longer than the server speaks at once. Split it, and try the parts.",
    content: "That message is longer than the server takes. Shorten it.",
    instructions: "The instructions are longer than the server takes. Shorten them.",
  },
};

export function explain(error) {
  if (!(error instanceof ApiError)) return error.message; // the microphone's are worded already
  const { code, param, message, requestId, retryAfter } = error;
  // Only its words tell this from a voice that does not exist.
  if (param === "voice" && message.includes("cannot read the script")) {
    return "That voice cannot read this language. Choose a voice that speaks it.";
  }
  const known = BY_FIELD[code]?.[param?.split(".").at(-1)] ?? BY_CODE[code];
  if (known) return known;
  if (code === "rate_limit_exceeded") {
    return `Your key has reached its limit. Try again in ${retryAfter > 1 ? `${retryAfter} seconds` : "a moment"}.`;
  }
  if (code?.startsWith("upstream_") || code === "reply_lost") {
    return "The service that runs the chat model did not give an answer. Try again, or tell whoever runs this server.";
  }
  if (code === "invalid_request") return `The server refused that: ${message}.`;
  return `Something went wrong on the server. Try again.${requestId ? ` Its log has more, under ${requestId}.` : ""}`;
}
