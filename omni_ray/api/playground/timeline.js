// Draws when each stage worked on a result: one line, which opens into a chart with explanations.

import { duration, element } from "./dom.js";

export const TIMELINE_SHAPE = [{ stage: "string", start_ms: "number", end_ms: "number" }];

// In the order that a request passes through them.
const STAGES = {
  vad: ["Pause", "waits to be sure that you have finished"],
  encoder: ["Encoder", "turns sound into features for the model"],
  thinker: ["Thinker", "writes the words"],
  talker: ["Talker", "plans how the words will sound"],
  vocoder: ["Vocoder", "turns that plan into audio"],
};

// `spans` are the server's, one for each call to a stage.
export function timeline(spans) {
  const of = (stage) => spans.filter((span) => span.stage === stage);
  const used = Object.keys(STAGES).filter((stage) => of(stage).length);
  const origin = Math.min(0, ...spans.map((span) => span.start_ms));
  const end = Math.max(1, ...spans.map((span) => span.end_ms));
  // Audio that is ready early still waits for the pause to end. A resumed answer's was made before it began.
  const ready = of("vocoder")[0]?.first_ms ?? null;
  const firstAudio = ready === null ? null : Math.max(0, ready, ...of("vad").map((span) => span.end_ms));

  const bar = (className, from, to) => {
    const made = element("i", { className });
    made.style.left = `${(100 * (from - origin)) / (end - origin)}%`;
    if (to !== undefined) made.style.width = `${(100 * (to - from)) / (end - origin)}%`;
    return made;
  };
  const firstOutput = (span) => span.first_ms ?? span.end_ms;
  const track = (stage) => element("span", { className: `track ${stage}` }, ...of(stage).flatMap(
    (span) => [bar("rest", span.start_ms, span.end_ms), bar("", span.start_ms, firstOutput(span))]));
  const row = (stage) => {
    const [name, purpose] = STAGES[stage];
    const waited = of(stage).reduce((sum, span) => sum + firstOutput(span) - span.start_ms, 0);
    const bars = track(stage);
    if (firstAudio !== null) bars.append(bar("mark", firstAudio));
    return element("div", { className: "row" },
      element("span", {}, element("b", {}, name), ` ${purpose}`), element("span", {}, `${waited} ms`), bars);
  };

  const key = "The stages overlap. A bar is solid until its stage's first output, and the figure is that wait.";
  const chart = element("div", { className: "chart", hidden: true }, ...used.map(row),
    element("p", {}, firstAudio === null ? key : `${key} The upright line is the first audio.`));
  const total = `${duration(end / 1000)} in all`;
  const toggle = element("button", { className: "quiet", ariaExpanded: false, title: "Where the time went" },
    element("span", { className: "miniature" }, ...used.map(track)),
    firstAudio === null ? total : element("span", {},
      `First audio ${duration(firstAudio / 1000)}`, element("span", { className: "total" }, ` · ${total}`)));
  toggle.onclick = () => {
    chart.hidden = !chart.hidden;
    toggle.ariaExpanded = !chart.hidden;
  };
  return element("figure", { className: "timeline" }, element("figcaption", {}, toggle), chart);
}
