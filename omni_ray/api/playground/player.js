// Plays pieces of audio back to back, and knows how much of each stream has been heard.

import { RATE } from "./pcm.js";

const LEAD = 0.04; // seconds, so that a piece is never scheduled in the past
let context;

// Browsers allow sound only after a click or a key, so call this from one.
export function wakeAudio() {
  context ??= new AudioContext({ sampleRate: RATE });
  context.resume();
}

export class Player {
  #pieces = new Set();
  #end = 0;
  #onPieceEnd;

  constructor(onPieceEnd) {
    this.#onPieceEnd = onPieceEnd;
  }

  get isPlaying() {
    return this.#pieces.size > 0;
  }

  get queuedSeconds() {
    return this.isPlaying ? this.#end - context.currentTime : 0;
  }

  // `stream` is any object, whose `seconds` counts the audio that it has been given.
  play(stream, samples) {
    if (!samples.length) return;
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: RATE });
    buffer.copyToChannel(Float32Array.from(samples, (sample) => sample / 32768), 0);
    const source = new AudioBufferSourceNode(context, { buffer });
    const start = this.#end > context.currentTime ? this.#end : context.currentTime + LEAD;
    const piece = { stream, source, start, offset: stream.seconds };
    source.onended = () => this.#pieces.delete(piece) && this.#onPieceEnd();
    source.connect(context.destination);
    source.start(start);
    this.#pieces.add(piece);
    this.#end = start + buffer.duration;
    stream.seconds += buffer.duration;
  }

  // A map of the seconds heard of each stream that has audio left to play.
  heard() {
    const heard = new Map();
    for (const { stream, start, offset } of this.#pieces) {
      if (!heard.has(stream)) heard.set(stream, offset + Math.max(context.currentTime - start, 0));
    }
    return heard;
  }

  // Returns what `heard` did at that moment.
  stop() {
    const heard = this.heard();
    for (const { source } of this.#pieces) source.stop();
    this.#pieces.clear();
    this.#end = 0;
    return heard;
  }
}
