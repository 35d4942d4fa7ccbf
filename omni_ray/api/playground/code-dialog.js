// The dialog that shows a result's curl or Python.

import { $, button } from "./dom.js";
import { copyButton } from "./export.js";
import { load, save } from "./storage.js";

const languages = [...$("code-languages").querySelectorAll("input")];
let snippets;

function show() {
  $("code").textContent = snippets[languages.find((radio) => radio.checked).value];
  $("code-note").textContent = snippets.note;
}

// `write` returns the snippets.
export function codeButton(write) {
  return button("code", "Code", () => {
    snippets = write();
    show();
    $("code-dialog").showModal();
    languages.find((radio) => radio.checked).focus();
  });
}

export function setUpCodeDialog() {
  const saved = load("setting", "code-language", "string");
  (languages.find((radio) => radio.value === saved) ?? languages[0]).checked = true;
  $("code-languages").onchange = ({ target }) => {
    save("setting", "code-language", target.value);
    show();
  };
  $("code-controls").prepend(copyButton(() => $("code").textContent, "primary"));
}
