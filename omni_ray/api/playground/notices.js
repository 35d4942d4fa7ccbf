// Passing messages: notices for everyone, and announcements for a screen reader alone.

import { $, element, iconButton } from "./dom.js";

const SHOWN_MS = 12_000;
const shown = new Map(); // `{ notice, focused }`, by their text

// `action` is a button's `{ text, run }`. A `lasting` notice stays until it is dismissed.
// With `takesFocus`, its button has the focus, and gives it back when the notice goes.
export function notify(text, { action, lasting = false, takesFocus = false } = {}) {
  if (lasting && shown.has(text)) return;
  // One passing notice at a time, so that they never bury the page.
  for (const [other, { notice }] of shown) {
    if (!notice.classList.contains("lasting")) dismiss(other);
  }
  const notice = element("div", { className: `notice${lasting ? " lasting" : ""}` }, element("p", {}, text));
  if (action) {
    const onclick = () => {
      dismiss(text);
      action.run();
    };
    notice.append(element("button", { className: "quiet", onclick }, action.text));
  }
  notice.append(iconButton("close", "Dismiss", () => dismiss(text)));
  shown.set(text, { notice, focused: document.activeElement });
  $("notices").append(notice);
  if (takesFocus) notice.querySelector("button").focus();
  const expire = () => {
    if (notice.matches(":hover, :focus-within")) setTimeout(expire, SHOWN_MS);
    else if (notice.isConnected) dismiss(text);
  };
  if (!lasting) setTimeout(expire, SHOWN_MS);
}

function dismiss(text) {
  const { notice, focused } = shown.get(text);
  if (notice.contains(document.activeElement)) focused.focus({ preventScroll: true });
  notice.remove();
  shown.delete(text);
}

export function announce(text) {
  $("announcer").textContent = text;
}
