// The conversation on the page. Text only ever goes in as text.

const STAGES = ["encoder", "thinker", "talker", "vocoder"];
const main = document.querySelector("main");

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Stays at the bottom, through new text and a phone's keyboard, until the reader scrolls up.
let pinned = true;
let lastTop = 0;
main.addEventListener("scroll", () => {
  if (main.scrollHeight - main.scrollTop - main.clientHeight < 40) pinned = true;
  else if (main.scrollTop < lastTop) pinned = false;
  lastTop = main.scrollTop;
});
const resized = new ResizeObserver(() => {
  if (pinned) main.scrollTop = main.scrollHeight;
  lastTop = main.scrollTop;
});
resized.observe(main);
resized.observe(document.querySelector("#turns"));

export class Card {
  #words = element("p", "words");
  #article;

  constructor(kind, title) {
    this.#article = element("article", kind, element("h2", "", title), this.#words);
    this.#article.ariaBusy = true; // a screen reader waits for the whole text
    pinned ||= kind !== "assistant";
    document.querySelector("#turns").append(this.#article);
  }

  add(text) {
    this.#words.append(text);
    return this;
  }

  set(text) {
    this.#words.replaceChildren(text);
  }

  keep(heard, forgotten) {
    const rest = this.#words.textContent.slice(heard.length);
    if (!rest.trim()) return;
    this.#words.replaceChildren(heard, element("s", "", rest));
    this.#note(`Interrupted.${forgotten ? " The model remembers only what you heard." : ""}`);
  }

  end(note = "", failed = false) {
    this.#article.ariaBusy = false;
    this.#article.classList.add("ended");
    this.#article.classList.toggle("failed", failed);
    if (note) this.#note(note);
    return this;
  }

  draw(spans) {
    if (spans?.length) this.#article.append(timeline(spans));
  }

  #note(text) {
    this.#article.querySelector(".note")?.remove();
    this.#words.after(element("p", "note", text));
  }
}

function timeline(spans) {
  const of = (stage) => spans.filter((span) => span.stage === stage);
  const origin = Math.min(0, ...spans.map((span) => span.start_ms));
  const end = Math.max(1, ...spans.map((span) => span.end_ms));
  const bar = (className, from, to) => {
    const made = element("i", className);
    made.style.left = `${(100 * (from - origin)) / (end - origin)}%`;
    if (to !== undefined) made.style.width = `${(100 * (to - from)) / (end - origin)}%`;
    return made;
  };
  // Audio that is ready early still waits for the pause to end.
  const ready = of("vocoder")[0]?.first_ms ?? null;
  const heard = ready === null ? null : Math.max(ready, ...of("vad").map((span) => span.end_ms));
  const rows = [...(of("vad").length ? ["vad"] : []), ...STAGES].map((stage) => {
    const track = element("span", "track");
    let waited = 0;
    for (const { start_ms, first_ms, end_ms } of of(stage)) {
      const first = first_ms ?? end_ms;
      track.append(bar("rest", start_ms, end_ms), bar("", start_ms, first));
      waited += first - start_ms;
    }
    if (heard !== null) track.append(bar("mark", heard));
    const [name, time] = [stage === "vad" ? "pause" : stage, of(stage).length ? `${waited} ms` : "unused"];
    return element("div", `row ${stage}`, element("span", "", name), track, element("span", "", time));
  });
  const seconds = (ms) => `${(ms / 1000).toFixed(2)} s`;
  const caption = element("figcaption", "",
    element("b", "", `${heard === null ? "" : `First audio ${seconds(heard)} · `}${seconds(end)} in all`),
    " · solid until a stage's first output");
  return element("figure", "", caption, ...rows);
}
