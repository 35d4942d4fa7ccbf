// The turns of the conversation: showing them, keeping them, and reading them back as a history.

import { codeButton } from "./code-dialog.js";
import { $, element } from "./dom.js";
import { copyButton } from "./export.js";
import { chatSnippets, transcriptionSnippets } from "./snippets.js";
import { loadAll, newId, remove, save, watch } from "./storage.js";
import { TIMELINE_SHAPE, timeline } from "./timeline.js";

const SHAPE = {
  id: "string",
  role: "string", // user or assistant
  text: "string",
  unheard: "string", // the rest of an answer that was interrupted
  note: "string",
  failed: "boolean",
  timeline: TIMELINE_SHAPE,
  request: { model: "string", instructions: "string", voice: "string" }, // no model if it is no result
};
const TITLES = { user: "You", assistant: "Assistant" };
const turns = [];
let follows = true; // whether the log keeps to its end

class Turn {
  #words = element("p", { className: "words", dir: "auto" });
  #note = element("p", { className: "note" });
  #actions = element("div", { className: "actions" });

  constructor(record) {
    this.record = record;
    const title = element("h2", { className: "unseen" }, TITLES[record.role]);
    this.element = element("article", { className: `turn ${record.role}` }, title, this.#words, this.#note, this.#actions);
  }

  get isOpen() {
    return this.element.ariaBusy === "true";
  }

  add(text) {
    this.record.text += text;
    this.#words.append(text);
  }

  // `changes` are to its record. It may be called again, as more becomes known.
  end(changes = {}) {
    Object.assign(this.record, changes);
    this.draw();
    if (turns.includes(this)) save("turn", this.record.id, this.record);
  }

  // Strikes out what comes after the words that were heard.
  cutTo(heard) {
    const unheard = (this.record.text + this.record.unheard).slice(heard.length);
    if (unheard.trim()) this.end({ text: heard, unheard, note: "Interrupted. You did not hear the words that are struck out." });
  }

  // Takes it off this page, and leaves storage as it is.
  hide() {
    if (turns.includes(this)) turns.splice(turns.indexOf(this), 1);
    this.element.remove();
  }

  remove() {
    this.hide();
    remove("turn", this.record.id);
  }

  draw() {
    const { role, text, unheard, note, failed, timeline: spans, request } = this.record;
    this.element.ariaBusy = false;
    this.element.classList.toggle("failed", failed);
    this.#words.replaceChildren(text, unheard && element("s", {}, unheard));
    this.#note.textContent = note;
    if (!request.model || !(text || unheard)) return;
    const snippets = () => (role === "assistant"
      ? chatSnippets(request, history(this))
      : transcriptionSnippets("recording.wav", { model: request.model }));
    this.#actions.replaceChildren(copyButton(() => text + unheard), codeButton(snippets), spans.length ? timeline(spans) : "");
  }
}

// It goes before the turn `next`, or else last.
function show(turn, next) {
  turns.splice(next ? turns.indexOf(next) : turns.length, 0, turn);
  $("turn-list").insertBefore(turn.element, next?.element ?? null);
  return turn;
}

// A browser's tabs share one conversation. Each shows it as it is stored, so a reload changes nothing.
function mirror(id, record) {
  const known = turns.find((turn) => turn.record.id === id);
  if (!record) return known?.hide();
  const turn = known ?? show(new Turn(record), turns.find((other) => other.record.id > id));
  turn.record = record;
  turn.draw();
}

// A turn whose text is still to come. It is saved when it ends.
export function openTurn(role, request = { model: "", instructions: "", voice: "" }) {
  const turn = new Turn({ id: newId(), role, text: "", unheard: "", note: "", failed: false, timeline: [], request });
  turn.element.ariaBusy = true;
  follows ||= role === "user";
  return show(turn);
}

// What was said and heard, as chat messages: all of it, or what came before a turn.
export function history(before) {
  const messages = [];
  for (const { record: { role, text } } of before ? turns.slice(0, turns.indexOf(before)) : turns) {
    // An interruption can leave two turns of one role together, which many chat templates refuse.
    if (text && messages.at(-1)?.role === role) messages.at(-1).content += `\n${text}`;
    else if (text) messages.push({ role, content: text });
  }
  return messages;
}

export function conversationText() {
  return history().map(({ role, content }) => `${TITLES[role]}: ${content}\n`).join("\n");
}

// Returns a function that brings the turns back, ahead of any that have come since.
export function clearTurns() {
  const cleared = [...turns];
  for (const turn of cleared) turn.remove();
  return () => {
    const [first] = turns;
    for (const turn of cleared) show(turn, first).end();
  };
}

// The log stays at its end, through new text and a phone's keyboard, until the reader scrolls up.
function followNewText(log) {
  let lastTop = 0;
  log.addEventListener("scroll", () => {
    if (log.scrollHeight - log.scrollTop - log.clientHeight < 40) follows = true;
    else if (log.scrollTop < lastTop) follows = false;
    lastTop = log.scrollTop;
  });
  // A chart that is opened further up must not be scrolled out of sight.
  log.addEventListener("click", ({ target }) => {
    if (target.closest(".turn:not(:last-child) .timeline")) follows = false;
  });
  const resized = new ResizeObserver(() => {
    if (follows) log.scrollTop = log.scrollHeight;
    lastTop = log.scrollTop;
  });
  resized.observe(log);
  resized.observe($("turn-list"));
}

// `onOutsideChange` is called when another tab has changed the turns.
export function setUpTurns(onOutsideChange) {
  for (const record of loadAll("turn", SHAPE)) show(new Turn(record)).draw();
  watch("turn", SHAPE, (id, record) => {
    mirror(id, record);
    onOutsideChange();
  });
  followNewText($("chat"));
  addEventListener("pagehide", () => {
    for (const turn of turns) {
      if (turn.isOpen && turn.record.text) turn.end({ note: "Interrupted." });
    }
  });
}
