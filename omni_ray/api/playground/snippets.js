// Writes the curl command and the Python that repeat a result. Each function returns
// `{ curl, python, note }`. The key is named by its variable, and this module cannot read it.

import { hasKey } from "./api.js";

const KEY_VARIABLE = "OMNI_RAY_API_KEY";

// `origin` has no user name or password, even if the address does.
const baseUrl = () => new URL("v1", location.origin + location.pathname).href;

export function speechSnippets(fields) {
  const { seed, ...standard } = fields;
  return withNote({
    curl: curlJson("audio/speech", fields, "speech.mp3"),
    python: python("speech", "audio.speech", { ...standard, extra_body: { seed } }, 'speech.write_to_file("speech.mp3")'),
  }, "It writes speech.mp3. The seed makes it the same speech.");
}

export function transcriptionSnippets(fileName, fields) {
  const { diarize, ...standard } = { ...fields, response_format: "text" };
  // Within quotes, curl reads no `;` or `,` as its own. A bare `-` would be its standard input.
  const path = (fileName === "-" ? "./-" : fileName).replace(/["\\]/g, "\\$&");
  const form = Object.entries({ ...standard, ...(diarize && { diarize }) })
    .map(([name, value]) => `--form-string ${quoted(`${name}=${value}`)}`);
  const file = new Expression(`Path(${literal(fileName)})`);
  const options = { file, ...standard, ...(diarize && { extra_body: { diarize } }) };
  return withNote({
    curl: curl("audio/transcriptions", [`--form ${quoted(`file=@"${path}"`)}`, ...form]),
    python: python("text", "audio.transcriptions", options, "print(text)", ["from pathlib import Path"]),
  }, `Run it in the folder that has ${fileName}. For subtitles, make the format srt or vtt.`);
}

// With no `voice`, the answer is text.
export function chatSnippets({ model, instructions, voice }, history) {
  const messages = [...(instructions ? [{ role: "system", content: instructions }] : []), ...history];
  const fields = { model, messages, ...(voice && { modalities: ["text", "audio"], audio: { voice, format: "wav" } }) };
  const ending = voice
    ? 'audio = reply.choices[0].message.audio\nprint(audio.transcript)\nPath("answer.wav").write_bytes(base64.b64decode(audio.data))'
    : "print(reply.choices[0].message.content)";
  const note = "It sends the conversation so far, with spoken turns as their text. The model may word its answer differently.";
  return withNote({
    curl: curlJson("chat/completions", fields, voice && "answer.json"),
    python: python("reply", "chat.completions", fields, ending, voice ? ["import base64", "from pathlib import Path"] : []),
  }, voice ? `${note} curl writes answer.json, with the audio in base64, and Python writes answer.wav.` : note);
}

function withNote(code, note) {
  return { ...code, note: hasKey() ? `${note} Put your key in ${KEY_VARIABLE} first.` : note };
}

function quoted(word) {
  return `'${word.replaceAll("'", "'\\''")}'`;
}

function curl(route, options) {
  const key = hasKey() ? [`--header "Authorization: Bearer $${KEY_VARIABLE}"`] : [];
  return [`curl --fail-with-body ${quoted(`${baseUrl()}/${route}`)}`, ...key, ...options].join(" \\\n  ");
}

// The shell changes nothing in a quoted here-document, and no line of JSON can be its last.
function curlJson(route, body, output) {
  const options = ["--header 'Content-Type: application/json'", ...(output ? [`--output ${output}`] : [])];
  return `${curl(route, [...options, "--data-binary @- <<'EOF'"])}\n${JSON.stringify(body, null, 2)}\nEOF`;
}

// Python source, which `literal` leaves as it is.
class Expression {
  constructor(source) {
    this.source = source;
  }
}

function literal(value) {
  if (value instanceof Expression) return value.source;
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "object") return JSON.stringify(value); // JSON's escapes are Python's too
  if (!Array.isArray(value)) {
    return `{${Object.entries(value).map(([name, item]) => `${literal(name)}: ${literal(item)}`).join(", ")}}`;
  }
  if (typeof value[0] !== "object") return `[${value.map(literal).join(", ")}]`;
  return `[\n${value.map((item) => `        ${literal(item)},\n`).join("")}    ]`;
}

function python(result, resource, options, ending, imports = []) {
  const key = hasKey() ? `os.environ["${KEY_VARIABLE}"]` : '"unused"';
  const standard = [...imports, ...(hasKey() ? ["import os"] : [])];
  standard.sort((a, b) => a.startsWith("from") - b.startsWith("from"));
  return [
    ...(standard.length ? [...standard, ""] : []),
    "from openai import OpenAI",
    "",
    `client = OpenAI(base_url=${literal(baseUrl())}, api_key=${key})`,
    `${result} = client.${resource}.create(`,
    ...Object.entries(options).map(([name, value]) => `    ${name}=${literal(value)},`),
    ")",
    ending,
  ].join("\n");
}
