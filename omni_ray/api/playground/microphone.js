// Opens the microphone, and says why if it cannot.

import { peak } from "./pcm.js";

const REASONS = {
  NotAllowedError: "The microphone was refused. Allow it in this site's settings, beside the address, and try again.",
  NotFoundError: "No microphone was found. Connect one, and try again.",
  NotReadableError: "The microphone cannot be opened. Another program may be using it.",
};

// Calls `onBlock` with PCM samples and their level, and `onLost` with an error if it is unplugged.
// Returns a function that closes it.
export async function openMicrophone(onBlock, onLost) {
  if (!navigator.mediaDevices) throw new Error("Browsers allow the microphone only on localhost or over HTTPS.");
  const audio = { channelCount: 1, echoCancellation: true, noiseSuppression: true };
  const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(REASONS[error.name] ?? `The microphone cannot be used: ${error.message}`);
  });
  const context = new AudioContext();
  let capture;
  const close = () => {
    if (capture) capture.port.onmessage = null;
    for (const track of stream.getTracks()) track.stop();
    context.close();
  };
  try {
    await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
  } catch {
    close();
    throw new Error("The page could not load its recorder. Check that the server is running, and try again.");
  }
  capture = new AudioWorkletNode(context, "capture", { numberOfOutputs: 0 });
  capture.port.onmessage = ({ data }) => onBlock(data, Math.sqrt(peak(data)));
  context.createMediaStreamSource(stream).connect(capture);
  stream.getTracks()[0].onended = () => onLost(new Error("The microphone was disconnected."));
  return close;
}
