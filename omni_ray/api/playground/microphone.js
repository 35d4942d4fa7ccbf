const REASONS = {
  NotAllowedError: "The microphone was refused. Allow it in this site's settings, beside the address, and press Talk again. You can still type.",
  NotFoundError: "No microphone was found. You can still type.",
  NotReadableError: "The microphone cannot be opened. Another program may be using it.",
};

// Calls `onBlock` with base64 PCM and its level. Returns a function that closes the microphone.
export async function openMicrophone(onBlock, onLost) {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers allow the microphone only on localhost or over HTTPS. You can still type.");
  }
  const audio = { channelCount: 1, echoCancellation: true, noiseSuppression: true };
  const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(REASONS[error.name] ?? `The microphone cannot be used: ${error.message}`);
  });
  const context = new AudioContext();
  await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
  const capture = new AudioWorkletNode(context, "capture", { numberOfOutputs: 0 });
  capture.port.onmessage = ({ data }) => {
    const peak = data.reduce((most, sample) => Math.max(most, Math.abs(sample)), 0);
    onBlock(btoa(String.fromCharCode(...new Uint8Array(data.buffer))), Math.sqrt(peak / 32768));
  };
  context.createMediaStreamSource(stream).connect(capture);
  stream.getTracks()[0].onended = onLost;
  return () => {
    capture.port.onmessage = null;
    for (const track of stream.getTracks()) track.stop();
    context.close();
  };
}
