// The Voices tab: record or upload a clip to clone, and use or delete the stored voices.

import { hasKey, request, withTimeout } from "./api.js";
import { catalog } from "./catalog.js";
import { ClipPlayer, pauseClips } from "./clip-player.js";
import { $, button, clock, element, iconButton, relabel, singleClick } from "./dom.js";
import { explain } from "./errors.js";
import { openMicrophone } from "./microphone.js";
import { announce, notify } from "./notices.js";
import { Recording, decode } from "./pcm.js";
import { choose, settings } from "./settings.js";
import { showView, views } from "./views.js";

// The server's limits on a clip.
const [SHORTEST_SECONDS, LONGEST_SECONDS, MOST_BYTES] = [1, 30, 10 * 2 ** 20];
const preview = new ClipPlayer();
let clip = null; // the file to send
let take = null; // while recording: `{ recording, closeMicrophone }`
let isAdding = false;

function showProblem(text) {
  $("voices-problem").textContent = text;
}

// `samples` are for the preview, and may be missing.
function setClip(file, samples) {
  clip = file;
  preview.pause();
  preview.begin();
  if (samples) preview.append(samples);
  preview.finish();
  $("clip-preview").hidden = !samples;
  drawRecorder();
}

function drawRecorder() {
  relabel($("record"), take ? "stop" : "microphone", take ? "Stop recording" : "Record");
  $("record").classList.toggle("danger", Boolean(take));
  $("clip-level").hidden = !take?.closeMicrophone;
  if (!take) $("clip-status").textContent = clip?.name ?? "";
  else if (!take.closeMicrophone) $("clip-status").textContent = "Waiting for the microphone…";
  else $("clip-status").textContent = `${clock(take.recording.seconds)} of ${clock(LONGEST_SECONDS)}`;
}

async function startRecording() {
  const mine = (take = { recording: new Recording() });
  showProblem("");
  pauseClips();
  drawRecorder();
  const onBlock = (samples, level) => {
    mine.recording.append(samples);
    $("clip-level").value = level;
    if (mine.recording.seconds >= LONGEST_SECONDS) stopRecording();
    else drawRecorder();
  };
  const onError = (error) => {
    if (take !== mine) return;
    stopRecording();
    showProblem(explain(error));
  };
  mine.closeMicrophone = await openMicrophone(onBlock, onError).catch(onError);
  if (take !== mine) mine.closeMicrophone?.(); // stopped while the browser was asking
}

function stopRecording() {
  if (!take) return;
  const { recording, closeMicrophone } = take;
  take = null;
  closeMicrophone?.();
  if (recording.seconds >= SHORTEST_SECONDS) {
    announce(`Recorded ${Math.round(recording.seconds)} seconds.`);
    return setClip(new File([recording.toWav()], "recording.wav"), recording.samples);
  }
  if (closeMicrophone) showProblem("That was too short. Record for at least a second.");
  drawRecorder();
}

export async function useClip(file) {
  stopRecording();
  if (file.size > MOST_BYTES) return showProblem("This clip is too large. It must be under 10 MB.");
  showProblem("");
  setClip(file);
  // The server reads more formats than a browser, so it is the judge of one with no preview.
  const samples = await decode(file).catch(() => null);
  if (clip === file) setClip(file, samples);
}

async function add(event) {
  event.preventDefault();
  if (isAdding) return;
  stopRecording();
  if (!clip) return showProblem("Record or upload a clip first.");
  const [body, name] = [new FormData(), $("voice-name").value.trim()];
  if (!$("voice-consent").value.trim()) return showProblem("Say who agreed to have this voice cloned.");
  body.append("name", name);
  body.append("consent", $("voice-consent").value);
  body.append("ref_text", $("voice-words").value);
  if (hasKey() && $("voice-private").checked) body.append("private", true);
  body.append("audio_sample", clip);
  showProblem("");
  setAdding(true);
  try {
    await request("v1/audio/voices", { method: "POST", body });
    $("voice-form").reset();
    setClip(null);
    await catalog.load();
    notify(`${name} was added.`, { action: { text: "Try it", run: () => speakAs(name) } });
  } catch (error) {
    showProblem(explain(error));
  }
  setAdding(false);
}

function setAdding(value) {
  $("add-voice").ariaBusy = isAdding = value;
  $("add-voice").textContent = value ? "Adding…" : "Add voice";
}

function speakAs(name) {
  const cloners = catalog.modelsFor("speak").filter((model) => model.voice_cloning);
  const model = cloners.find(({ id }) => id === settings().tts) ?? cloners[0];
  choose("tts", model.id);
  choose("voice", catalog.voicesOf(model.id).find((voice) => voice.name === name)?.id ?? "");
  showView("speech");
  $("script").focus();
}

function confirmDeletion(voice) {
  $("delete-title").textContent = `Delete ${voice.name}?`;
  $("confirm-delete").onclick = async () => {
    $("delete-dialog").close();
    showProblem("");
    // Without `private`, a second attempt could delete a shared voice of the same name.
    const path = `v1/audio/voices/${encodeURIComponent(voice.name)}?private=${Boolean(voice.private)}`;
    try {
      await withTimeout((signal) => request(path, { method: "DELETE", signal }));
      notify(`${voice.name} was deleted.`);
    } catch (error) {
      showProblem(explain(error));
    }
    await catalog.load();
    $("stored-title").focus();
  };
  $("delete-dialog").showModal();
}

function drawVoices() {
  $("voice-private").parentElement.hidden = !hasKey();
  $("no-voices").hidden = catalog.storedVoices.length > 0;
  $("voice-list").replaceChildren(...catalog.storedVoices.map((voice) => {
    const added = new Date(1000 * voice.created_at).toLocaleDateString(undefined, { dateStyle: "medium" });
    const facts = element("p", { className: "hint" }, `${voice.private ? "Private" : "Shared"} · ${added}`);
    const use = Object.assign(button("play", "Use", () => speakAs(voice.name)), { ariaLabel: `Use ${voice.name}` });
    const trash = iconButton("trash", `Delete ${voice.name}`, () => confirmDeletion(voice));
    return element("li", {}, element("div", {}, element("b", {}, voice.name), facts), use, trash);
  }));
}

export function setUpVoices() {
  $("clip-preview").append(preview.element);
  $("record").onclick = singleClick(() => (take ? stopRecording() : startRecording()));
  $("choose-clip").onclick = () => $("clip-file").click();
  $("clip-file").onchange = () => {
    const [file] = $("clip-file").files;
    $("clip-file").value = "";
    if (file) useClip(file);
  };
  $("voice-form").onsubmit = add;
  catalog.addEventListener("change", drawVoices);
  views.addEventListener("change", () => {
    stopRecording();
    if (views.current === "voices") catalog.load(); // others may have changed them
  });
  drawRecorder();
}
