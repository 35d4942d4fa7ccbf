// The settings form: its menus, which of its fields apply, and keeping their values.

import { catalog } from "./catalog.js";
import { $ } from "./dom.js";
import { load, save } from "./storage.js";
import { views } from "./views.js";

const form = $("settings");
const wide = matchMedia("(min-width: 52rem)"); // as in style.css
// What the user chose, by control. A choice outlasts a server that lacks it for a while.
const chosen = new Map();

const property = (control) => (control.type === "checkbox" ? "checked" : "value");

// The values in effect. One that the server cannot honour reads as off.
export function settings() {
  const value = (id) => $(id)[property($(id))];
  const duplex = value("duplex") && catalog.modelsFor("duplex").length > 0;
  return {
    asr: value("asr"),
    llm: value("llm"),
    tts: value("tts"),
    voice: value("voice"),
    speed: Number(value("speed")),
    instructions: value("instructions").trim(),
    turns: duplex || !value("llm") ? "server_vad" : value("turns"),
    pause: Number(value("pause")),
    language: value("language"),
    bargeIn: value("barge-in"),
    captions: value("captions"),
    spoken: value("spoken") && Boolean(value("voice")),
    duplex,
    speakers: value("speakers") && Boolean(catalog.model(value("asr"))?.diarization),
  };
}

export function onSettingsChange(listener) {
  form.addEventListener("change", listener);
}

export function choose(id, value) {
  chosen.set(id, value);
  save("setting", id, value);
  update();
}

// Fills a menu with `[text, value]` pairs. Filling it afresh would close it under the user's hand.
function offer(id, choices) {
  const menu = $(id);
  if (JSON.stringify([...menu.options].map(({ text, value }) => [text, value])) !== JSON.stringify(choices)) {
    menu.replaceChildren(...choices.map(([text, value]) => new Option(text, value)));
  }
  menu.selectedIndex = Math.max(0, choices.findIndex(([, value]) => value === chosen.get(id)));
  menu.title = menu.value;
  menu.closest(".field").classList.toggle("only-choice", choices.length < 2);
}

function fillMenus() {
  for (const [id, task] of [["asr", "transcribe"], ["llm", "chat"], ["tts", "speak"]]) {
    const ids = catalog.modelsFor(task).map((model) => model.id);
    // A hub name without its owner fits the menu, unless another model then reads the same.
    const short = (name) => name.split("/").findLast(Boolean);
    const isUnique = new Set(ids.map(short)).size === ids.length;
    offer(id, ids.map((name) => [isUnique ? short(name) : name, name]));
  }
  const voices = catalog.voicesOf($("tts").value).map(({ name, id }) => [name, id]);
  offer("voice", voices.length ? voices : [["No voices yet", ""]]);
  const languages = Object.entries(catalog.model($("asr").value)?.languages ?? {});
  const named = languages.map(([code, name]) => [name.replace(/\b\w/g, (letter) => letter.toUpperCase()), code]);
  offer("language", [["Detect it", ""], ...named.sort(([a], [b]) => a.localeCompare(b))]);
}

function update() {
  fillMenus();
  const now = settings();
  const inChat = views.current === "conversation";
  const speaks = now.tts && (!inChat || (now.llm && $("spoken").checked));
  const takesTurns = now.asr && now.llm && !now.duplex;
  const applies = {
    asr: now.asr,
    llm: now.llm,
    tts: speaks,
    voice: speaks,
    speed: speaks && !(inChat && now.duplex),
    instructions: now.llm,
    turns: takesTurns,
    pause: now.asr && !now.duplex && now.turns === "server_vad",
    language: now.asr,
    "barge-in": takesTurns && now.turns !== "manual",
    captions: now.asr,
    spoken: now.tts && now.llm,
    duplex: catalog.modelsFor("duplex").length,
    speakers: catalog.model(now.asr)?.diarization,
  };
  for (const control of form.elements) {
    const field = control.closest(".field");
    field.hidden = !(applies[control.id] && field.dataset.views.includes(views.current));
  }
  $("speed").ariaValueText = $("speed-shown").textContent = `${now.speed}×`;
  $("pause").ariaValueText = $("pause-shown").textContent = `${now.pause} s`;
}

// On a phone, a conversation needs the room, so its settings fold away.
export function foldSettings() {
  $("more").open = wide.matches || views.current !== "conversation";
}

export function setUpSettings() {
  for (const control of form.elements) {
    const value = load("setting", control.id, typeof control[property(control)]);
    if (value === undefined) continue;
    chosen.set(control.id, value);
    control[property(control)] = value;
  }
  $("turns").value ||= "server_vad"; // if the saved one is not in the menu
  form.oninput = ({ target }) => choose(target.id, target[property(target)]);
  form.onsubmit = (event) => event.preventDefault();
  catalog.addEventListener("change", update);
  views.addEventListener("change", update);
  views.addEventListener("change", foldSettings);
  wide.addEventListener("change", foldSettings);
  update();
  foldSettings();
}
