// The page's controls.

import { KeyNeeded, call, transcribe, useKey } from "./api.js";
import { Card } from "./cards.js";
import { Conversation } from "./conversation.js";
import { openMicrophone } from "./microphone.js";

const $ = (id) => document.getElementById(id);
let closeMicrophone = null;
let opening = false;

const conversation = new Conversation({
  voice: () => $("voice").value,
  asr: () => $("asr").value,
  llm: () => $("llm").value,
  duplex: () => $("duplex").checked,
  listening: () => Boolean(closeMicrophone),
  status,
  problem,
  refused(text) {
    $("text").value ||= text;
  },
  closed() {
    showMicrophone(null);
    const why = $("problem").textContent;
    $("problem").textContent = `The connection closed${why && `: ${why}`}. Talk or type to begin a new conversation.`;
  },
});

function status(text = closeMicrophone ? "Listening" : "") {
  $("status").textContent = text;
}

function problem(error) {
  $("problem").textContent = error.message;
  if (error instanceof KeyNeeded) {
    $("unlock").hidden = false;
    $("key").focus();
  }
}

// Wraps what a control does, so that its failure is shown.
function action(work) {
  return async (event) => {
    event?.preventDefault();
    $("problem").textContent = "";
    await work(event).catch(problem);
  };
}

// Fills a menu, which shows only if there is a choice.
function offer(id, choices) {
  $(id).replaceChildren(...choices.map((choice) => new Option(choice.id, choice.id)));
  $(id).parentElement.hidden = choices.length < 2;
}

async function discover() {
  const { data: models } = await (await call("v1/models")).json();
  const { voices } = await (await call("v1/audio/voices")).json();
  const tasks = models.flatMap((model) => model.tasks);
  $("models").textContent = models.map((model) => model.id).join(" · ");
  const able = (task) => models.filter((model) => model.tasks.includes(task));
  offer("asr", able("transcribe"));
  offer("llm", able("chat"));
  offer("voice", voices);
  $("mode").hidden = !tasks.includes("duplex");
  $("duplex").checked = false;
  for (const button of document.querySelectorAll("[data-needs]")) {
    button.disabled = !tasks.includes(button.dataset.needs);
    button.title = button.disabled ? `This server has no model that can ${button.dataset.needs}.` : "";
  }
}

function showMicrophone(close) {
  closeMicrophone?.();
  closeMicrophone = close;
  $("talk").textContent = close ? "Mute" : "Talk";
  $("talk").classList.toggle("live", Boolean(close));
  $("level").hidden = !close;
  status();
}

function mute() {
  showMicrophone(null);
  conversation.microphoneClosed();
}

function startAfresh() {
  showMicrophone(null);
  conversation.end();
}

async function talk() {
  if (closeMicrophone) return mute();
  if (opening) return;
  opening = true;
  try {
    conversation.player.wake();
    await conversation.open();
    showMicrophone(await openMicrophone((audio, level) => {
      conversation.send("input_audio_buffer.append", { audio });
      $("level").value = level;
    }, () => {
      mute();
      problem(new Error("The microphone was disconnected."));
    }));
  } finally {
    opening = false;
  }
}

async function write(reads) {
  const text = $("text").value.trim();
  if (!text) return;
  conversation.player.wake();
  await conversation.open();
  conversation[reads ? "read" : "ask"](text);
  $("text").value = "";
}

async function upload(files) {
  for (const file of [...files]) {
    const card = new Card("file", file.name);
    try {
      const { text, timeline } = await transcribe(file, $("asr").value);
      card.add(text).end(text ? "" : "No words were heard.").draw(timeline);
    } catch (error) {
      card.end(error.message, true);
      if (error instanceof KeyNeeded) throw error;
    }
  }
  $("file").value = "";
}

$("talk").onclick = action(talk);
$("compose").onsubmit = action((event) => write(event.submitter === $("read")));
$("text").onkeydown = (event) => {
  if (event.key === "Enter" && $("ask").disabled) $("read").click();
};
$("stop").onclick = () => conversation.stop();
$("voice").onchange = () => ($("duplex").checked ? startAfresh() : conversation.sendChoices());
$("asr").onchange = $("llm").onchange = () => conversation.sendChoices();
$("duplex").onchange = () => {
  $("read").disabled = $("duplex").checked;
  startAfresh();
};
$("choose").onclick = () => $("file").click();
$("file").onchange = action(() => upload($("file").files));
$("unlock").onsubmit = action(async () => {
  useKey($("key").value);
  await discover();
  $("unlock").hidden = true;
  $("text").focus();
});
document.onkeydown = (event) => {
  if (event.key === "Escape") conversation.stop();
};
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
};
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = action((event) => {
  document.body.classList.remove("dropping");
  return upload(event.dataTransfer.files);
});

await action(discover)();
