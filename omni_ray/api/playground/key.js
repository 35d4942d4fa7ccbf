// The form for the API key.

import { hasKey, request, server, useKey, withTimeout } from "./api.js";
import { catalog } from "./catalog.js";
import { $ } from "./dom.js";
import { explain } from "./errors.js";

const dialog = $("key-dialog");
const REFUSED = "The server refused that key. Try another.";

function open(problem = "") {
  $("change-key").hidden = false;
  if (dialog.open) return;
  $("key-problem").textContent = problem;
  $("forget-key").hidden = !hasKey();
  dialog.showModal();
}

async function submit(event) {
  event.preventDefault();
  const key = $("key").value.trim();
  $("key-problem").textContent = "";
  // A header cannot carry anything else.
  if (!/^[ -~]+$/.test(key)) return refuse("A key has only plain letters, digits and signs. Check what you pasted.");
  // It is tried first, so that a wrong key never replaces a good one.
  try {
    await withTimeout((signal) => request("v1/models", { headers: { authorization: `Bearer ${key}` }, signal }));
  } catch (error) {
    return refuse(error.code === "invalid_api_key" ? REFUSED : explain(error));
  }
  useKey(key);
  await catalog.load();
  dialog.close();
}

function refuse(problem) {
  $("key-problem").textContent = problem;
  $("key").select();
}

export function setUpKeyForm() {
  server.addEventListener("unauthorized", () => open(hasKey() ? REFUSED : ""));
  $("change-key").hidden = !hasKey();
  $("change-key").onclick = () => open();
  $("key-form").onsubmit = submit;
  $("forget-key").onclick = () => {
    useKey("");
    location.reload(); // which also ends whatever the key had started
  };
  dialog.onclose = () => ($("key").value = "");
}
