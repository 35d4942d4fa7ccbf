// The page's one audio format, 16-bit mono PCM at 24 kHz, and conversions from and to it.

export const RATE = 24_000;

export function toBase64(samples) {
  let binary = "";
  for (const byte of new Uint8Array(samples.buffer)) binary += String.fromCharCode(byte);
  return btoa(binary);
}

export function fromBase64(text) {
  return new Int16Array(Uint8Array.from(atob(text), (character) => character.charCodeAt(0)).buffer);
}

// From 0 to 1.
export function peak(samples) {
  return samples.reduce((most, sample) => Math.max(most, Math.abs(sample)), 0) / 32768;
}

// The samples of a file's first channel. Throws if the browser does not know its format.
export async function decode(file) {
  const audio = await new OfflineAudioContext(1, 1, RATE).decodeAudioData(await file.arrayBuffer());
  return Int16Array.from(audio.getChannelData(0), (sample) => Math.max(-1, Math.min(1, sample)) * 32767);
}

// Audio that grows. Its bytes may arrive cut in the middle of a sample.
export class Recording {
  #bytes = new Uint8Array(2 * RATE);
  #size = 0;

  get samples() {
    return new Int16Array(this.#bytes.buffer, 0, this.#size >> 1);
  }

  get seconds() {
    return (this.#size >> 1) / RATE;
  }

  append({ buffer, byteOffset, byteLength }) {
    if (this.#size + byteLength > this.#bytes.length) {
      const larger = new Uint8Array(2 * (this.#size + byteLength));
      larger.set(this.#bytes);
      this.#bytes = larger;
    }
    this.#bytes.set(new Uint8Array(buffer, byteOffset, byteLength), this.#size);
    this.#size += byteLength;
  }

  toWav() {
    const { samples } = this;
    const size = samples.byteLength;
    const [words, longs] = [Uint16Array, Uint32Array].map((type) => (...values) => type.from(values));
    const [pcm, channels, bytesPerFrame, bits] = [1, 1, 2, 16];
    const format = [words(pcm, channels), longs(RATE, RATE * bytesPerFrame), words(bytesPerFrame, bits)];
    const header = ["RIFF", longs(36 + size), "WAVE", "fmt ", longs(16), ...format, "data", longs(size)];
    return new Blob([...header, samples], { type: "audio/wav" });
  }
}
