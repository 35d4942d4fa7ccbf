// The tabs. The address's fragment names the open one, so a reload or a link comes back to it.

import { catalog } from "./catalog.js";
import { $ } from "./dom.js";

const IS_OFFERED = {
  conversation: () => catalog.can("chat") || catalog.can("transcribe"),
  speech: () => catalog.can("speak"),
  transcription: () => catalog.can("transcribe"),
  voices: () => catalog.modelsFor("speak").some((model) => model.voice_cloning),
};
const FIRST_CONTROLS = "#message, #talk, #script, #choose";
const NAMES = Object.keys(IS_OFFERED);

// It fires `change` when `current` does.
export const views = Object.assign(new EventTarget(), { current: null });

const offered = () => NAMES.filter((name) => IS_OFFERED[name]());

export function showView(name) {
  history.replaceState(null, "", `#${name}`);
  update();
}

function update() {
  const [names, asked] = [offered(), location.hash.slice(1)];
  const current = names.includes(asked) ? asked : names[0];
  for (const name of NAMES) {
    const isOpen = name === current;
    Object.assign($(`${name}-tab`), { hidden: !names.includes(name), ariaSelected: isOpen, tabIndex: isOpen ? 0 : -1 });
    $(name).hidden = !isOpen;
  }
  if (current === views.current) return;
  document.body.dataset.view = views.current = current;
  views.dispatchEvent(new Event("change"));
}

function moveByKey(event) {
  const names = offered();
  const place = names.indexOf(views.current);
  const next = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: -1 }[event.key];
  if (next === undefined || event.altKey) return;
  event.preventDefault();
  showView(names.at(next % names.length));
  $(`${views.current}-tab`).focus();
}

function skipSettings(event) {
  event.preventDefault();
  [...$(views.current).querySelectorAll(FIRST_CONTROLS)].find((control) => control.offsetParent).focus();
}

export function setUpViews() {
  for (const name of NAMES) $(`${name}-tab`).onclick = () => showView(name);
  $("tabs").onkeydown = moveByKey;
  $("skip").onclick = skipSettings;
  addEventListener("hashchange", update);
  catalog.addEventListener("change", update);
  update();
}
