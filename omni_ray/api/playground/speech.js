// The Speech tab: text in, and a card with a player for each speech.

import { speak } from "./api.js";
import { catalog } from "./catalog.js";
import { ClipPlayer } from "./clip-player.js";
import { codeButton } from "./code-dialog.js";
import { $, button, duration, element, relabel, replaceButtons, singleClick } from "./dom.js";
import { explain } from "./errors.js";
import { copyButton, download } from "./export.js";
import { announce } from "./notices.js";
import { wakeAudio } from "./player.js";
import { ResultCard } from "./result-card.js";
import { settings } from "./settings.js";
import { speechSnippets } from "./snippets.js";
import { keepDraft, loadAll, newId } from "./storage.js";

// The audio is too large to keep, but the same `request` gives it again.
const SHAPE = {
  id: "string",
  request: { model: "string", voice: "string", speed: "number", seed: "number", input: "string" },
};
// Errors that the same request would meet again.
const REFUSALS = ["invalid_request", "too_large", "context_length_exceeded", "voice_not_found"];

class Speech {
  #record;
  #card;
  #player = new ClipPlayer(() => this.#make());
  #making = null; // a promise of whether the audio came whole
  #controller = new AbortController();
  #mp3Controller;
  #isWhole = false;
  #isNew = false; // during its first attempt

  constructor(record) {
    this.#record = record;
    const { input, voice } = record.request;
    const words = element("p", { className: "words", dir: "auto", tabIndex: 0 }, input);
    this.#card = new ResultCard({
      kind: "speech",
      record,
      title: voice.split("/").at(-1) || "Default voice",
      className: "speech",
      body: [words, this.#player.element],
      onDelete: () => this.#cancel(),
      fallbackFocus: $("speak"),
    });
    this.#draw();
    this.#card.showNote("The audio is made again when you play or save it.");
    $("speeches").prepend(this.#card.element);
  }

  start() {
    this.#isNew = true;
    this.#card.save();
    this.#player.play();
    this.#card.element.scrollIntoView({ block: "nearest" });
  }

  #cancel() {
    this.#controller.abort();
    this.#mp3Controller?.abort();
    this.#player.pause();
  }

  #make() {
    this.#making ??= this.#stream().finally(() => {
      this.#making = null;
      this.#draw();
    });
    this.#draw();
    return this.#making;
  }

  async #stream() {
    const { signal } = (this.#controller = new AbortController());
    const began = performance.now();
    const elapsed = () => duration((performance.now() - began) / 1000);
    let firstAudio;
    this.#player.begin();
    this.#card.showNote("Making the speech…");
    try {
      for await (const bytes of speak({ ...this.#record.request, response_format: "pcm" }, signal)) {
        firstAudio ??= elapsed();
        this.#player.append(bytes);
      }
      this.#isWhole = true;
      const hasSound = this.#player.recording.samples.some(Boolean);
      this.#card.showNote(hasSound ? `First audio ${firstAudio} · ${elapsed()} in all` : "The voice found no words to say in this.");
    } catch (error) {
      if (this.#isNew && REFUSALS.includes(error.code) && $("script").value.includes(this.#record.request.input)) this.#withdraw(error);
      else this.#report(error);
    }
    this.#isNew = false;
    this.#player.finish();
    return this.#isWhole;
  }

  // Its card could never play, and its text is still in the box, where it can be put right.
  #withdraw(error) {
    if (this.#card.element.contains(document.activeElement)) $("script").focus();
    this.#card.forget();
    this.#card.element.remove();
    $("speech-problem").textContent = explain(error);
    $("speech-problem").scrollIntoView({ block: "nearest" });
  }

  #report(error) {
    const cancelled = error.name === "AbortError";
    const note = cancelled ? "Cancelled." : explain(error);
    this.#card.showNote(note, !cancelled);
    announce(note);
  }

  async #saveWav() {
    if (this.#isWhole || (await this.#make())) download(this.#fileName("wav"), this.#player.recording.toWav(), "audio/wav");
  }

  // Browsers have no MP3 encoder, so the server says it again.
  async #saveMp3(control) {
    if (control.ariaBusy === "true") return;
    control.ariaBusy = true;
    relabel(control, "download", "Making MP3…");
    try {
      const pieces = [];
      const { signal } = (this.#mp3Controller = new AbortController());
      for await (const bytes of speak({ ...this.#record.request, response_format: "mp3" }, signal)) pieces.push(bytes);
      download(this.#fileName("mp3"), new Blob(pieces), "audio/mpeg");
    } catch (error) {
      this.#report(error);
    }
    control.ariaBusy = false;
    relabel(control, "download", "Save MP3");
  }

  #fileName(extension) {
    const words = this.#record.request.input.slice(0, 200).match(/[\p{L}\p{M}\p{N}]+/gu) ?? ["speech"];
    return `${[...words.slice(0, 5).join("-").toLowerCase()].slice(0, 48).join("")}.${extension}`;
  }

  #draw() {
    const { request } = this.#record;
    const { actions, details, element: article } = this.#card;
    details.textContent = `${request.model} · ${request.speed}×`;
    article.ariaBusy = Boolean(this.#making);
    if (this.#making) return replaceButtons(actions, button("close", "Cancel", () => this.#cancel()));
    const isPartial = !this.#isWhole && (this.#controller.signal.aborted || article.matches(".failed"));
    const again = () => {
      this.#make();
      this.#player.play();
    };
    replaceButtons(actions,
      isPartial && button("retry", "Try again", again),
      button("download", "Save WAV", () => this.#saveWav()),
      button("download", "Save MP3", ({ currentTarget }) => this.#saveMp3(currentTarget)),
      copyButton(() => request.input),
      codeButton(() => speechSnippets(request)));
  }
}

async function submit(event) {
  event.preventDefault();
  const input = $("script").value.trim();
  $("speech-problem").textContent = input ? "" : "Type something to speak first.";
  if (!input) return $("script").focus();
  wakeAudio();
  try {
    await catalog.ready();
  } catch (error) {
    $("speech-problem").textContent = explain(error);
    return;
  }
  const { tts: model, voice, speed } = settings();
  const seed = Math.floor(Math.random() * 1e6);
  new Speech({ id: newId(), request: { model, voice, speed, seed, input: input.toWellFormed() } }).start();
}

function showSize() {
  const { length } = $("script").value;
  $("script-size").textContent = length ? `${length.toLocaleString()} character${length > 1 ? "s" : ""}` : "";
}

export function setUpSpeech() {
  for (const record of loadAll("speech", SHAPE)) new Speech(record);
  keepDraft($("script"));
  showSize();
  $("script").addEventListener("input", showSize);
  $("script").onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat) submit(event);
  };
  $("speak").onclick = singleClick(submit);
}
