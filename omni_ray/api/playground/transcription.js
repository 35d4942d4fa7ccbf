// The Transcribe tab: files in, and a card for each transcript as it is made.

import { transcribe } from "./api.js";
import { catalog } from "./catalog.js";
import { codeButton } from "./code-dialog.js";
import { $, button, clock, element, replaceButtons } from "./dom.js";
import { explain } from "./errors.js";
import { copyButton, download } from "./export.js";
import { announce, notify } from "./notices.js";
import { ResultCard } from "./result-card.js";
import { settings } from "./settings.js";
import { transcriptionSnippets } from "./snippets.js";
import { loadAll, newId } from "./storage.js";
import { TIMELINE_SHAPE, timeline } from "./timeline.js";
import { showView } from "./views.js";

const SHAPE = {
  id: "string",
  name: "string",
  request: { model: "string" }, // and perhaps `language` and `diarize`
  state: "string", // running, done, cancelled or failed
  problem: "string",
  seconds: "number",
  paragraphs: [{ speaker: "string", start: "number", text: "string" }],
  subtitles: { srt: "string", vtt: "string" },
  timeline: TIMELINE_SHAPE,
};
const ENDS_SENTENCE = /[.!?…。！？]["'”’」]?$/;
const SPEAKER_COLOURS = 4; // as in results.css
let queue = Promise.resolve(); // one file at a time, which no key's limit refuses

function blank() {
  return { state: "running", problem: "", seconds: 0, paragraphs: [], subtitles: { srt: "", vtt: "" }, timeline: [] };
}

class Transcript {
  #record;
  #file; // only until a reload
  #card;
  #controller; // while it waits or runs
  #delta = ""; // the text of the segment that comes next
  #speakers = []; // in the order that they first speak
  #words = element("div", { className: "words", tabIndex: 0 });
  #bar = element("progress", { ariaLabel: "Progress" });
  #step = element("span", { className: "hint" });
  #progress = element("div", { className: "progress", hidden: true }, this.#bar, this.#step);

  constructor(record, file) {
    [this.#record, this.#file] = [record, file];
    this.#card = new ResultCard({
      kind: "transcript",
      record,
      title: record.name,
      className: "file",
      body: [this.#words, this.#progress],
      onDelete: () => this.#controller?.abort(),
      fallbackFocus: $("choose"),
    });
    this.element = this.#card.element;
    for (const paragraph of record.paragraphs) this.#addParagraph(paragraph);
    this.#draw();
  }

  // Waits for its turn, and then runs with the settings of that moment.
  start() {
    const { signal } = (this.#controller = new AbortController());
    signal.onabort = () => this.#end("cancelled");
    Object.assign(this.#record, blank());
    this.#speakers = [];
    this.#words.replaceChildren();
    this.#showProgress("Waiting for the file before it");
    this.#draw();
    queue = queue.then(() => this.#run(signal)).catch((error) => signal.aborted || this.#end("failed", explain(error)));
  }

  async #run(signal) {
    signal.throwIfAborted();
    this.#showProgress("Uploading");
    await catalog.ready(signal);
    const { asr: model, language, speakers: diarize } = settings();
    this.#record.request = { model, ...(language && { language }), ...(diarize && { diarize }) };
    const { subtitles, timeline } = await transcribe(this.#file, this.#record.request, {
      signal,
      onUpload: (share) => (share < 1 ? this.#showProgress("Uploading", share) : this.#showProgress("Reading the file")),
      onEvent: (event) => this.#take(event),
    });
    Object.assign(this.#record, { subtitles, timeline });
    this.#end("done");
  }

  #take(event) {
    const { diarize } = this.#record.request;
    if (event.type === "transcript.progress") {
      const { seconds, duration } = event;
      this.#record.seconds = duration;
      if (seconds) this.#showProgress(`${clock(seconds)} of ${clock(duration)}`, seconds / duration);
      else this.#showProgress(diarize ? "Finding the speakers" : "Transcribing");
      this.#card.save();
    } else if (event.type === "transcript.text.segment") {
      this.#add({ speaker: event.speaker, start: event.start, text: this.#delta });
    } else if (event.type === "transcript.text.delta") {
      // A speaker's segment follows its delta, which alone has the space before the text.
      if (diarize) this.#delta = event.delta;
      else this.#add({ speaker: "", start: 0, text: event.delta });
    }
  }

  // A paragraph is a speaker's turn. Without speakers, it ends where a window ends a sentence.
  #add({ speaker, start, text }) {
    const words = this.#words;
    const follows = words.scrollHeight - words.scrollTop - words.clientHeight < 24;
    const last = this.#record.paragraphs.at(-1);
    if (last && (speaker ? last.speaker === speaker : !ENDS_SENTENCE.test(last.text))) {
      last.text += text;
      words.lastChild.append(text);
    } else {
      const paragraph = { speaker, start, text: text.trimStart() };
      this.#record.paragraphs.push(paragraph);
      this.#addParagraph(paragraph);
    }
    if (follows) words.scrollTop = words.scrollHeight;
  }

  #addParagraph({ speaker, start, text }) {
    if (speaker) {
      if (!this.#speakers.includes(speaker)) this.#speakers.push(speaker);
      const className = `speaker colour-${this.#speakers.indexOf(speaker) % SPEAKER_COLOURS}`;
      this.#words.append(element("p", { className }, element("b", {}, `Speaker ${speaker}`), ` ${clock(start)}`));
    }
    this.#words.append(element("p", { dir: "auto" }, text));
  }

  // Without a share, the bar only shows that work goes on.
  #showProgress(step, share) {
    this.#step.textContent = share === undefined ? `${step}…` : `${step} · ${Math.floor(100 * share)}%`;
    if (share === undefined) this.#bar.removeAttribute("value");
    else this.#bar.value = share;
  }

  #end(state, problem = "") {
    this.#controller = null;
    Object.assign(this.#record, { state, problem });
    // A failure with no text is not worth showing after a reload.
    if (state === "done" || this.#record.paragraphs.length) this.#card.save();
    else this.#card.forget();
    this.#draw();
    announce(`${this.#record.name}: ${this.#note() || "the transcript is ready."}`);
  }

  #note() {
    const { state, problem, paragraphs } = this.#record;
    if (this.#controller) return "";
    if (state === "done") return paragraphs.length ? "" : "No words were heard.";
    const reason = { cancelled: "Cancelled.", running: "This was left unfinished, or another tab is still making it." }[state] ?? problem;
    return paragraphs.length ? `${reason} The text so far is kept.` : reason;
  }

  #text() {
    const lines = this.#record.paragraphs.map(({ speaker, text }) => (speaker ? `${speaker}: ${text}` : text));
    return lines.join("\n\n");
  }

  #draw() {
    const { name, request, state, seconds, paragraphs, subtitles, timeline: spans } = this.#record;
    const { actions, details } = this.#card;
    const count = this.#speakers.length;
    const facts = [seconds && clock(Math.round(seconds)), count && `${count} speaker${count > 1 ? "s" : ""}`, request.model];
    details.textContent = facts.filter(Boolean).join(" · ");
    this.#card.showNote(this.#note(), state === "failed");
    this.#progress.hidden = !this.#controller;
    if (this.#controller) return replaceButtons(actions, button("close", "Cancel", () => this.#controller.abort()));
    const stem = name.replace(/(?<=.)\.[^.]*$/, "");
    const saver = (text, extension, contents, type) =>
      contents && button("download", text, () => download(`${stem}.${extension}`, contents, type));
    const hasText = paragraphs.length > 0;
    replaceButtons(actions,
      this.#file && state !== "done" && button("retry", "Try again", () => this.start()),
      hasText && copyButton(() => this.#text()),
      hasText && saver("Save text", "txt", `${this.#text()}\n`),
      hasText && saver("Save SRT", "srt", subtitles.srt, "application/x-subrip"),
      hasText && saver("Save VTT", "vtt", subtitles.vtt, "text/vtt"),
      (hasText || state === "done") && codeButton(() => transcriptionSnippets(name, request)),
      spans.length && timeline(spans));
  }
}

export function transcribeFiles(files) {
  if (!files.length) return;
  if (!catalog.can("transcribe")) return notify("This server has no model that transcribes.");
  showView("transcription");
  const transcripts = files.map((file) => new Transcript({ id: newId(), name: file.name, request: { model: "" }, ...blank() }, file));
  for (const transcript of transcripts) {
    $("transcripts").prepend(transcript.element);
    transcript.start();
  }
}

export function setUpTranscription() {
  for (const record of loadAll("transcript", SHAPE)) $("transcripts").prepend(new Transcript(record).element);
  $("choose").onclick = () => $("file").click();
  $("file").onchange = () => {
    transcribeFiles([...$("file").files]);
    $("file").value = ""; // so that the same file can be chosen again
  };
}
