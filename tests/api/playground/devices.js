// Runs before the page. It gives it a microphone that a test controls, and watches its sound and sockets.

window.devices = {
  tracks: [],
  sockets: [],
  sounds: new Set(),
  prompt: Promise.resolve(),

  holdPrompt() {
    this.prompt = new Promise((resolve) => (this.allow = resolve));
  },
  setSpeaking(isSpeaking) {
    this.volume.gain.value = isSpeaking ? 0.5 : 0;
  },
  get isRecording() {
    return this.tracks.some((track) => track.readyState === "live");
  },
  get openSockets() {
    return this.sockets.filter((socket) => socket.readyState === WebSocket.OPEN).length;
  },
};

navigator.mediaDevices.getUserMedia = async () => {
  await devices.prompt;
  const context = new AudioContext();
  const [tone, output] = [new OscillatorNode(context), context.createMediaStreamDestination()];
  devices.volume = new GainNode(context, { gain: 0 });
  tone.connect(devices.volume).connect(output);
  tone.start();
  devices.tracks.push(...output.stream.getTracks());
  return output.stream;
};

window.AudioBufferSourceNode = class extends AudioBufferSourceNode {
  start(...times) {
    devices.sounds.add(this);
    this.addEventListener("ended", () => devices.sounds.delete(this));
    super.start(...times);
  }
};

window.WebSocket = class extends WebSocket {
  constructor(...options) {
    super(...options);
    devices.sockets.push(this);
  }
};
