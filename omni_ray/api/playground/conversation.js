// The Conversation tab: its controls, the call, and connecting whenever there is something to say.
//
// The page holds the conversation, and gives it to each new session. So a socket may close at any
// time, and the next question or call goes on from where that one ended.

import { withTimeout } from "./api.js";
import { catalog } from "./catalog.js";
import { $, relabel, setText, singleClick } from "./dom.js";
import { explain } from "./errors.js";
import { download } from "./export.js";
import { openMicrophone } from "./microphone.js";
import { notify } from "./notices.js";
import { wakeAudio } from "./player.js";
import { Session } from "./session.js";
import { foldSettings, onSettingsChange, settings } from "./settings.js";
import { keepDraft } from "./storage.js";
import { clearTurns, conversationText, history, openTurn, setUpTurns } from "./turns.js";
import { views } from "./views.js";

const FIXED_IN_DUPLEX = ["llm", "tts", "voice", "instructions", "spoken"];
let session = null; // the latest, which may have closed
let attempt = null; // an AbortController, while connecting
let waiting = []; // typed turns that wait for the connection
let call = null; // `{ closeMicrophone, muted }`, from Talk until End call
let isStale = false; // whether another tab has changed the turns since the session was given them
let saveDraft;

const isListening = () => Boolean(call?.closeMicrophone && session?.isOpen);
// A duplex session is given no turns, so a new one would only forget.
const needsSession = () => !session?.isOpen || (isStale && !settings().duplex);

function showProblem(error) {
  $("conversation-problem").textContent = error ? explain(error) : "";
}

// Puts a question that got no answer back in the box, ahead of anything typed since.
function takeBack(turn) {
  turn.remove();
  $("message").value = [turn.record.text, $("message").value].filter(Boolean).join("\n");
  saveDraft();
}

const listener = {
  changed: draw,
  failed: showProblem,
  refused(turn, error) {
    takeBack(turn);
    showProblem(error);
  },
  dropped(error, wasBusy) {
    // A call that still waits for the microphone connects again when it has it.
    if (call?.closeMicrophone) {
      hangUp();
      if (error.code === "session_expired") notify("The call ended, as nothing was said for a while.");
      else showProblem(error);
    } else if (wasBusy) showProblem(error);
    draw();
  },
};

// Starts afresh even if an attempt is under way, since that one may hang.
async function connect() {
  attempt?.abort();
  const mine = (attempt = new AbortController());
  draw();
  try {
    const opened = await withTimeout(async (signal) => {
      await catalog.ready(signal);
      await session?.close(); // its last words belong in the history
      signal.throwIfAborted();
      isStale = false;
      const next = new Session(listener);
      await next.open(history(waiting[0]), signal);
      return next;
    }, mine.signal);
    if (attempt !== mine) return opened.abandon();
    [session, attempt] = [opened, null];
    for (const turn of waiting.splice(0)) session.ask(turn);
  } catch (error) {
    if (attempt !== mine) return;
    hangUp();
    showProblem(error);
  }
  draw();
}

function stopConnecting() {
  attempt?.abort();
  attempt = null;
  for (const turn of waiting.splice(0).reverse()) takeBack(turn);
}

function ask(event) {
  event.preventDefault();
  const text = $("message").value.trim().toWellFormed();
  if (!text) return;
  // The box is emptied now, so a second click finds nothing, and what is typed next is safe.
  $("message").value = "";
  saveDraft();
  showProblem(null);
  foldSettings();
  wakeAudio();
  const turn = openTurn("user");
  turn.end({ text });
  if (!needsSession()) return session.ask(turn);
  waiting.push(turn);
  connect();
}

async function startCall() {
  const mine = (call = { muted: false });
  showProblem(null);
  foldSettings();
  wakeAudio();
  draw();
  const onError = (error) => {
    if (call !== mine) return;
    hangUp();
    showProblem(error);
  };
  mine.closeMicrophone = await openMicrophone(hear, onError).catch(onError);
  if (call !== mine) mine.closeMicrophone?.(); // it was ended while the browser was asking
  else if (needsSession()) await connect();
  draw();
}

function hear(samples, level) {
  if (!isListening()) return;
  $("level").value = call.muted ? 0 : level;
  if (!call.muted) session.hear(samples);
  else if (settings().turns !== "manual") session.hear(samples.fill(0)); // silence ends a turn under way
}

// Closes the microphone, stops the sound, and closes the socket.
function hangUp() {
  call?.closeMicrophone?.();
  call = null;
  stopConnecting();
  session?.close();
  draw();
}

function toggleMute() {
  call.muted = !call.muted;
  if (settings().turns === "manual") {
    showProblem(null);
    if (call.muted) session.finishTurn();
    else session.stopAnswer();
  }
  draw();
}

function stopAnswer() {
  if (attempt && !call) stopConnecting();
  else if (session?.isOpen && session.isAnswering) session.stopAnswer();
  draw();
}

function newConversation() {
  hangUp();
  session?.abandon();
  showProblem(null);
  const restore = clearTurns();
  const run = () => {
    hangUp(); // the next session then learns of those turns
    restore();
  };
  notify("The conversation was cleared.", { action: { text: "Undo", run } });
  $(catalog.can("chat") ? "message" : "talk").focus();
}

function applySettings({ target }) {
  if (target.id === "duplex" || (settings().duplex && FIXED_IN_DUPLEX.includes(target.id))) {
    if (call) notify("The call ended, as that setting cannot change during one.");
    hangUp();
  } else if (session?.isOpen) session.configure();
  draw();
}

function status() {
  if (call && !call.closeMicrophone) return "Waiting for the microphone…";
  if (attempt) return "Connecting…";
  if (!session?.isOpen) return "";
  if (session.isUserSpeaking) return "Hearing you";
  if (session.isAnswering) return "Answering";
  if (call?.muted) return settings().turns === "manual" ? "Microphone off" : "Muted";
  return call ? "Listening" : "";
}

function draw() {
  const [hears, chats] = [catalog.can("transcribe"), catalog.can("chat")];
  const focused = document.activeElement;
  $("compose").hidden = !chats;
  $("talk").hidden = !hears;
  relabel($("talk"), call ? "close" : "microphone", call ? "End call" : "Talk");
  $("talk").className = call ? "danger" : "primary";
  $("mute").hidden = $("level").hidden = !isListening();
  const [live, muted] = settings().turns === "manual"
    ? [["check", "Finish turn"], ["microphone", "Start turn"]]
    : [["microphone", "Mute me"], ["muted", "Unmute me"]];
  relabel($("mute"), ...(call?.muted ? muted : live));
  // Only End call should look like an ending, so a call has Stop only if nothing else on a phone would do.
  const canInterrupt = settings().turns === "manual" || (settings().bargeIn && !call?.muted);
  const isAnswering = session?.isOpen && session.isAnswering;
  $("stop").hidden = call ? canInterrupt || !isAnswering : !(attempt || isAnswering);
  // Not to End call, where a key meant for Stop would land.
  if (focused.hidden) $(isListening() ? "mute" : hears ? "talk" : "message").focus();
  setText($("status"), status());
  setText($("how-to"), [
    hears && chats && "Press Talk and ask a question, or type one. Speak again to interrupt the answer.",
    hears && "Press Talk, and your words appear as you say them.",
    "Type a question below.",
  ].find(Boolean));
  setText($("model-names"), [...new Set([settings().asr, settings().llm, settings().tts])].filter(Boolean).join(" · "));
}

export function setUpConversation() {
  setUpTurns(() => (isStale = true));
  saveDraft = keepDraft($("message"));
  $("compose").onsubmit = ask;
  $("message").onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) ask(event);
  };
  $("talk").onclick = singleClick(() => (call ? hangUp() : startCall()));
  $("mute").onclick = singleClick(toggleMute);
  $("stop").onclick = stopAnswer;
  $("new-chat").onclick = newConversation;
  $("save-chat").onclick = () => download("conversation.txt", conversationText());
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !document.querySelector("dialog[open]")) stopAnswer();
  });
  onSettingsChange(applySettings);
  catalog.addEventListener("change", draw);
  // A microphone must never be live where its control cannot be seen.
  views.addEventListener("change", () => {
    if (call) notify("The call ended when you left its tab.");
    hangUp();
  });
  draw();
}
