// Keeps settings and results in localStorage, as JSON under `omni-ray/VERSION/KIND/ID`.
//
// Each has a key of its own. So two tabs never overwrite each other's results, a damaged one costs
// no other, and another version's are left alone.

import { notify } from "./notices.js";

export const PREFIX = "omni-ray/1/";
const BLOCKED = "This browser blocks storage, so nothing here will survive a reload. Save what you need.";
const FULL = "This browser's storage is full, so new work will not survive a reload. Save what you need, or delete old results.";
const damaged = new Set(); // keys
let warned = false;
let lastTime = 0;

// Ids sort in the order that they were made.
export function newId() {
  lastTime = Math.max(lastTime + 1, Date.now());
  return `${lastTime}-${Math.random().toString(36).slice(2, 8)}`;
}

// Returns whether it was saved.
export function save(kind, id, value) {
  try {
    localStorage.setItem(`${PREFIX}${kind}/${id}`, JSON.stringify(value));
    return true;
  } catch (error) {
    if (!warned) notify(error.name === "QuotaExceededError" ? FULL : BLOCKED, { lasting: true });
    warned = true;
    return false;
  }
}

export function remove(kind, id) {
  removeKey(`${PREFIX}${kind}/${id}`);
  warned = false; // there may be room now, so say so again when it runs out
}

// One value, or undefined. `shape` is as for `fits`.
export function load(kind, id, shape) {
  const key = `${PREFIX}${kind}/${id}`;
  const text = unlessBlocked(() => localStorage.getItem(key)) ?? null;
  if (text === null) return undefined;
  try {
    const value = JSON.parse(text);
    if (fits(value, shape)) return value;
  } catch {
    // It is reported below.
  }
  damaged.add(key);
  const action = { text: "Discard", run: () => damaged.forEach(removeKey) };
  notify("Some saved work is damaged, and is not shown.", { action, lasting: true });
  return undefined;
}

// Every value of a kind, the oldest first.
export function loadAll(kind, shape) {
  const prefix = `${PREFIX}${kind}/`;
  const keys = unlessBlocked(() => Object.keys(localStorage)) ?? [];
  const ids = keys.filter((key) => key.startsWith(prefix)).map((key) => key.slice(prefix.length));
  return ids.sort().map((id) => load(kind, id, shape)).filter(Boolean);
}

// Calls `listener(id, value)` when another tab saves a value of a kind, or removes one.
export function watch(kind, shape, listener) {
  const prefix = `${PREFIX}${kind}/`;
  addEventListener("storage", ({ key }) => {
    const id = key?.startsWith(prefix) && key.slice(prefix.length);
    if (id) listener(id, load(kind, id, shape));
  });
}

// Keeps what is typed in a text box. Call the result after setting its value from code.
export function keepDraft(box) {
  box.value = load("draft", box.id, "string") ?? box.value;
  const keep = () => (box.value ? save("draft", box.id, box.value) : removeKey(`${PREFIX}draft/${box.id}`));
  box.addEventListener("input", keep);
  return keep;
}

// A shape is a type's name, a list of one shape, or an object of shapes.
function fits(value, shape) {
  if (typeof shape === "string") return typeof value === shape;
  if (Array.isArray(shape)) return Array.isArray(value) && value.every((item) => fits(item, shape[0]));
  return Object.entries(shape).every(([name, inner]) => fits(value?.[name], inner));
}

function removeKey(key) {
  unlessBlocked(() => localStorage.removeItem(key));
}

// Where site data is blocked, even naming the storage throws.
export function unlessBlocked(use) {
  try {
    return use();
  } catch {
    return undefined;
  }
}
