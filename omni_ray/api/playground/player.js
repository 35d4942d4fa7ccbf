const RATE = 24000;
const LEAD = 0.04; // seconds, so that a piece is never scheduled in the past

// Plays replies back to back, and knows how much of each has been heard.
export class Player {
  #context;
  #pieces = new Set();
  #end = 0;

  // Browsers allow sound only after a click or a key.
  wake() {
    this.#context ??= new AudioContext({ sampleRate: RATE });
    this.#context.resume();
  }

  // `reply.seconds` counts the audio that it has been sent.
  play(reply, base64) {
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    const samples = Float32Array.from(new Int16Array(bytes.buffer), (sample) => sample / 32768);
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: RATE });
    buffer.copyToChannel(samples, 0);
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    const now = this.#context.currentTime;
    const start = this.#end > now ? this.#end : now + LEAD;
    const piece = { reply, source, start, offset: reply.seconds };
    source.onended = () => this.#pieces.delete(piece);
    source.connect(this.#context.destination);
    source.start(start);
    this.#pieces.add(piece);
    this.#end = start + buffer.duration;
    reply.seconds += buffer.duration;
  }

  // Returns the seconds heard of each reply that was cut short.
  stop() {
    const heard = new Map();
    for (const { reply, source, start, offset } of this.#pieces) {
      source.stop();
      if (!heard.has(reply)) heard.set(reply, offset + Math.max(this.#context.currentTime - start, 0));
    }
    this.#pieces.clear();
    this.#end = 0;
    return heard;
  }
}
