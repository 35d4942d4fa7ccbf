// Starts each part of the page, and handles what belongs to no one tab.

import { catalog } from "./catalog.js";
import { pauseClips } from "./clip-player.js";
import { setUpCodeDialog } from "./code-dialog.js";
import { setUpConversation } from "./conversation.js";
import { $, setText } from "./dom.js";
import { explain } from "./errors.js";
import { setUpKeyForm } from "./key.js";
import { setUpSettings } from "./settings.js";
import { setUpSpeech } from "./speech.js";
import { setUpTranscription, transcribeFiles } from "./transcription.js";
import { setUpViews, views } from "./views.js";
import { setUpVoices, useClip } from "./voices.js";

function showServerState() {
  $("offline").hidden = !catalog.error;
  setText($("offline-reason"), catalog.error ? explain(catalog.error) : "");
  $("retry").textContent = catalog.error?.code === "invalid_api_key" ? "Enter a key" : "Try again";
}

// A file may be dropped anywhere. Dragged text is left to the browser.
function acceptDrops() {
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  document.ondragover = (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    document.body.classList.add("dropping");
  };
  document.ondragleave = () => document.body.classList.remove("dropping");
  document.ondrop = (event) => {
    document.body.classList.remove("dropping");
    if (!hasFiles(event)) return;
    event.preventDefault();
    const files = [...event.dataTransfer.files];
    if (views.current === "voices" && files.length) useClip(files[0]);
    else transcribeFiles(files);
  };
}

setUpViews();
setUpSettings();
setUpKeyForm();
setUpCodeDialog();
setUpConversation();
setUpSpeech();
setUpTranscription();
setUpVoices();
acceptDrops();
for (const button of document.querySelectorAll("[data-closes]")) button.onclick = () => button.closest("dialog").close();
views.addEventListener("change", pauseClips);
catalog.addEventListener("change", showServerState);
$("retry").onclick = () => catalog.load();
catalog.load();
