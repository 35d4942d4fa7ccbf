// Calls to the server. Paths are relative, so the page works under a route prefix.

export class KeyNeeded extends Error {}

let key = "";

export function useKey(value) {
  key = value.trim();
}

export async function call(path, options = {}) {
  if (/[^ -~]/.test(key)) throw new KeyNeeded("That key has characters that a key cannot have.");
  const headers = key ? { authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer. Is it still running?");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    throw new KeyNeeded(key
      ? "The server refused that key. Try another."
      : "This server needs an API key.");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

export async function openSocket(duplex, onEvent, onClose) {
  const { value } = await (await call("v1/realtime/client_secrets", { method: "POST" })).json();
  const url = new URL(`v1/realtime${duplex ? "?duplex=1" : ""}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  const socket = new WebSocket(url, ["realtime", `openai-insecure-api-key.${value}`]);
  socket.onmessage = (message) => onEvent(JSON.parse(message.data));
  await new Promise((opened, failed) => {
    socket.onopen = opened;
    socket.onclose = () => failed(new Error(
      "The server refused the conversation. It may be full, or behind a proxy that blocks WebSockets."));
  });
  socket.onclose = onClose;
  return socket;
}

export async function transcribe(file, model) {
  const body = new FormData();
  body.append("model", model);
  body.append("file", file);
  const response = await call("v1/audio/transcriptions", { method: "POST", body });
  const entries = (response.headers.get("server-timing") ?? "").split(", ");
  const timeline = entries.filter((entry) => entry.includes(";start=")).map((entry) => {
    const [stage, ...pairs] = entry.split(";");
    const { start, first, dur } = Object.fromEntries(pairs.map((pair) => pair.split("=")));
    return { stage, start_ms: +start, first_ms: first ? +first : null, end_ms: +start + +dur };
  });
  return { text: (await response.json()).text, timeline };
}
