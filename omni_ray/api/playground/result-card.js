// What a speech's card and a transcript's share: a title, a note, buttons, saving and deleting.

import { element, iconButton } from "./dom.js";
import { notify } from "./notices.js";
import { remove, save } from "./storage.js";

export class ResultCard {
  details = element("p", { className: "hint" });
  actions = element("div", { className: "actions" });
  #note = element("p", { className: "note" });
  #unsaved = element("p", { className: "note", hidden: true }, "This browser could not keep this, so it will not survive a reload.");
  #kind;
  #record;

  // `record` is saved as a `kind`. `onDelete` stops its work, and `fallbackFocus` takes the focus.
  constructor({ kind, record, title, className, body, onDelete, fallbackFocus }) {
    [this.#kind, this.#record] = [kind, record];
    const trash = iconButton("trash", `Delete ${kind}`, ({ detail: clicks }) => {
      onDelete();
      fallbackFocus.focus({ preventScroll: true });
      this.#delete(trash, clicks === 0);
    });
    const heading = element("div", {}, element("h2", { dir: "auto" }, title), this.details);
    this.element = element("article", { className: `card result ${className}` },
      element("header", {}, heading, trash), ...body, this.#note, this.#unsaved, this.actions);
  }

  save() {
    if (this.element.isConnected) this.#unsaved.hidden = save(this.#kind, this.#record.id, this.#record);
  }

  forget() {
    remove(this.#kind, this.#record.id);
  }

  showNote(text, failed = false) {
    this.#note.textContent = text;
    this.element.classList.toggle("failed", failed);
  }

  // By keyboard, Undo would be gone before Tab had passed every card, so it takes the focus.
  #delete(trash, byKeyboard) {
    const place = document.createComment("");
    this.element.replaceWith(place);
    this.forget();
    const run = () => {
      place.replaceWith(this.element);
      this.save();
      trash.focus();
    };
    notify(`The ${this.#kind} was deleted.`, { action: { text: "Undo", run }, takesFocus: byKeyboard });
  }
}
