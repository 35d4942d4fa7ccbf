// An audio worklet: the microphone, at whatever rate it has, as 40 ms blocks of 24 kHz PCM.

const STEP = sampleRate / 24000;

registerProcessor("capture", class extends AudioWorkletProcessor {
  block = new Int16Array(960);
  filled = 0;
  sum = 0;
  covered = 0;

  process([[samples = []]]) {
    // Each output sample is the mean of the input that it covers.
    for (const sample of samples) {
      let left = 1;
      while (this.covered + left >= STEP) {
        const share = STEP - this.covered;
        this.put((this.sum + sample * share) / STEP);
        left -= share;
        this.sum = this.covered = 0;
      }
      this.sum += sample * left;
      this.covered += left;
    }
    return true;
  }

  put(sample) {
    this.block[this.filled++] = Math.max(-1, Math.min(1, sample)) * 32767;
    if (this.filled === this.block.length) {
      this.port.postMessage(this.block);
      this.filled = 0;
    }
  }
});
