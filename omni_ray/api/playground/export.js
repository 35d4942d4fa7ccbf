// Takes a result out of the page, by the clipboard or as a file.

import { button, element, relabel } from "./dom.js";
import { announce, notify } from "./notices.js";

export function download(name, contents, type = "text/plain;charset=utf-8") {
  const href = URL.createObjectURL(new Blob([contents], { type }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000); // the browser reads it after the click
}

export function copyButton(getText, className) {
  const control = button("copy", "Copy", async () => {
    if (!(await copy(getText(), control))) {
      return notify("The browser would not copy it. Select the text, and copy it by hand.");
    }
    relabel(control, "check", "Copied");
    announce("Copied.");
    setTimeout(() => relabel(control, "copy", "Copy"), 1500);
  }, className);
  return control;
}

async function copy(text, control) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Plain HTTP has no clipboard API. The box goes by the button, as a dialog makes all else inert.
    const box = element("textarea", { value: text, className: "unseen" });
    control.after(box);
    box.select();
    const copied = document.execCommand("copy");
    box.remove();
    control.focus();
    return copied;
  }
}
