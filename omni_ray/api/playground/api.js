// Calls to the server. Paths are relative, so the page works under a route prefix.

import { ApiError } from "./errors.js";
import { PREFIX, unlessBlocked } from "./storage.js";

const KEY = `${PREFIX}key`;
const TIMEOUT_MS = 15_000;

// It fires `unauthorized` when the server refuses the key, or wants one.
export const server = new EventTarget();

// sessionStorage outlasts a reload, but not the tab.
let key = unlessBlocked(() => sessionStorage.getItem(KEY)) ?? "";

export const hasKey = () => Boolean(key);

export function useKey(value) {
  key = value;
  unlessBlocked(() => (key ? sessionStorage.setItem(KEY, key) : sessionStorage.removeItem(KEY)));
}

const authorization = () => (key ? { authorization: `Bearer ${key}` } : {});

// Runs `work(signal)`. The signal aborts with `outer`, or with a timeout error.
export async function withTimeout(work, outer) {
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(new ApiError({ code: "timeout" })), TIMEOUT_MS);
  outer?.addEventListener("abort", () => controller.abort(outer.reason));
  try {
    return await work(controller.signal);
  } finally {
    clearTimeout(timer);
  }
}

// Returns a successful response, or throws an ApiError, or the reason that `signal` aborted.
export async function request(path, { headers, ...options } = {}) {
  const response = await fetch(path, { ...options, headers: { ...authorization(), ...headers } })
    .catch(failure("unreachable", options.signal));
  if (response.ok) return response;
  throw refusal(response.status, await response.text().catch(() => ""), (name) => response.headers.get(name));
}

export async function requestJson(path, options = {}) {
  return (await request(path, options)).json().catch(failure("unreachable", options.signal));
}

function failure(code, signal) {
  return () => {
    throw signal?.aborted ? signal.reason : new ApiError({ code });
  };
}

function refusal(status, body, header) {
  // A proxy in front of the server has error pages of its own.
  const codes = { 401: "invalid_api_key", 413: "too_large", 429: "overloaded", 502: "unreachable", 503: "unreachable", 504: "timeout" };
  let error;
  try {
    error = JSON.parse(body).error;
  } catch {
    // The status says enough.
  }
  if (status === 401) server.dispatchEvent(new Event("unauthorized"));
  const [requestId, retryAfter] = [header("x-request-id"), Number(header("retry-after"))];
  return new ApiError({ code: codes[status], ...error, requestId, retryAfter });
}

// Yields a speech's bytes as they are made.
export async function* speak(fields, signal) {
  const options = { method: "POST", headers: { "content-type": "application/json" }, signal };
  const response = await request("v1/audio/speech", { ...options, body: JSON.stringify(fields) });
  const reader = response.body.getReader();
  for (;;) {
    const { done, value } = await reader.read().catch(failure("connection_lost", signal));
    if (done) return;
    yield value;
  }
}

// Streams a transcription, and returns its last event. Unlike fetch, XHR reports an upload's progress.
export async function transcribe(file, fields, { onUpload, onEvent, signal }) {
  await file.slice(0, 1).arrayBuffer().catch(failure("unreadable_file"));
  signal.throwIfAborted();
  const form = new FormData();
  for (const [name, value] of Object.entries({ ...fields, stream: true })) form.append(name, value);
  for (const extra of ["progress", "subtitles", "timeline"]) form.append("include[]", extra);
  form.append("file", file);

  return new Promise((resolve, reject) => {
    const xhr = new XMLHttpRequest();
    let parsed = 0; // characters of the response
    const takeEvents = () => {
      const blocks = xhr.responseText.slice(parsed).split("\n\n").slice(0, -1);
      for (const block of blocks) {
        parsed += block.length + 2;
        if (!block.startsWith("data: ")) continue;
        const event = JSON.parse(block.slice("data: ".length));
        if (event.error) reject(new ApiError({ ...event.error, requestId: xhr.getResponseHeader("x-request-id") }));
        else if (event.type === "transcript.text.done") resolve(event);
        else onEvent(event);
      }
    };
    xhr.upload.onprogress = ({ loaded, total }) => onUpload(loaded / total);
    xhr.onprogress = () => xhr.status === 200 && takeEvents();
    xhr.onload = () => {
      if (xhr.status !== 200) return reject(refusal(xhr.status, xhr.responseText, (name) => xhr.getResponseHeader(name)));
      takeEvents();
      reject(new ApiError({ code: "connection_lost" })); // unless the last event has settled it
    };
    xhr.onerror = () => reject(new ApiError({ code: parsed ? "connection_lost" : "upload_failed" }));
    xhr.onabort = () => reject(signal.reason);
    signal.addEventListener("abort", () => xhr.abort());
    xhr.open("POST", "v1/audio/transcriptions");
    for (const header of Object.entries(authorization())) xhr.setRequestHeader(...header);
    xhr.send(form);
  });
}

// A Realtime socket that is still connecting. It carries a short-lived secret, and never the key.
export async function realtimeSocket(duplex, signal) {
  const { value } = await requestJson("v1/realtime/client_secrets", { method: "POST", signal });
  signal.throwIfAborted();
  const url = new URL(`v1/realtime${duplex ? "?duplex=1" : ""}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url, ["realtime", `openai-insecure-api-key.${value}`]);
}
