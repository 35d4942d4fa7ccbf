// A player with a waveform that seeks. An <audio> element cannot play PCM while it is still
// arriving, and the page's content security policy refuses it `blob:` sources.

import { clock, element, iconButton, relabel } from "./dom.js";
import { RATE, Recording, peak } from "./pcm.js";
import { Player, wakeAudio } from "./player.js";

const BARS = 56;
const PEAK_SAMPLES = RATE / 100;
const QUEUED_SECONDS = 3;
let playing = null; // only one plays at a time

export function pauseClips() {
  playing?.pause();
}

export class ClipPlayer {
  recording = new Recording();
  #isGrowing = false;
  #peaks = [];
  #player = new Player(() => this.#feed());
  #stream = { seconds: 0 }; // how far the audio has been queued
  #timer;
  #onEmptyPlay;
  #toggle = iconButton("play", "Play", () => (playing === this ? this.pause() : this.play()), "primary");
  #bars = Array.from({ length: BARS }, () => element("i"));
  #slider = element("input", { type: "range", min: 0, max: 100, ariaLabel: "Position" });
  #time = element("span", { className: "time" });

  // `onEmptyPlay` is asked for the audio when Play is pressed and there is none.
  constructor(onEmptyPlay) {
    this.#onEmptyPlay = onEmptyPlay;
    this.#slider.oninput = () => this.#seek((this.#slider.value / 100) * this.recording.seconds);
    const waveform = element("div", { className: "waveform" }, ...this.#bars, this.#slider);
    this.element = element("div", { className: "player" }, this.#toggle, waveform, this.#time);
    this.#draw();
  }

  get #position() {
    return this.#player.heard().get(this.#stream) ?? this.#stream.seconds;
  }

  // Drops the audio. New audio comes by `append`, until `finish`.
  begin() {
    this.recording = new Recording();
    this.#peaks = [];
    this.#isGrowing = true;
    this.#drawWaveform();
    this.#seek(0);
  }

  append(data) {
    this.recording.append(data);
    const { samples } = this.recording;
    for (let start = this.#peaks.length * PEAK_SAMPLES; start + PEAK_SAMPLES <= samples.length; start += PEAK_SAMPLES) {
      this.#peaks.push(peak(samples.subarray(start, start + PEAK_SAMPLES)));
    }
    this.#drawWaveform();
    this.#feed();
  }

  finish() {
    this.#isGrowing = false;
    this.#feed();
  }

  play() {
    wakeAudio();
    pauseClips();
    if (!this.recording.seconds && !this.#isGrowing) this.#onEmptyPlay?.();
    if (!this.#isGrowing && this.#unqueued().length === 0) this.#stream.seconds = 0;
    playing = this;
    this.#timer = setInterval(() => this.#draw(), 100);
    this.#feed();
  }

  pause() {
    if (playing !== this) return;
    playing = null;
    clearInterval(this.#timer);
    this.#seek(this.#position);
  }

  #seek(seconds) {
    this.#player.stop();
    this.#stream.seconds = seconds;
    this.#feed();
  }

  #unqueued() {
    return this.recording.samples.subarray(Math.round(this.#stream.seconds * RATE));
  }

  // Queues only a few seconds, as an hour of audio would take 350 MB in Web Audio's format.
  #feed() {
    if (playing === this) {
      while (this.#player.queuedSeconds < QUEUED_SECONDS && this.#unqueued().length) {
        this.#player.play(this.#stream, this.#unqueued().subarray(0, RATE));
      }
      if (!this.#player.isPlaying && !this.#isGrowing) this.pause();
    }
    this.#draw();
  }

  #drawWaveform() {
    const size = this.#peaks.length / BARS;
    const levels = this.#bars.map((_, number) => {
      const peaks = this.#peaks.slice(number * size, Math.ceil((number + 1) * size));
      return peaks.reduce((sum, level) => sum + level, 0) / (peaks.length || 1);
    });
    const loudest = Math.max(0.05, ...levels);
    this.#bars.forEach((bar, number) => (bar.style.height = `${(100 * levels[number]) / loudest}%`));
  }

  #draw() {
    const [position, { seconds }] = [this.#position, this.recording];
    const share = seconds ? position / seconds : 0;
    relabel(this.#toggle, playing === this ? "pause" : "play", "");
    this.#toggle.ariaLabel = this.#toggle.title = playing === this ? "Pause" : "Play";
    this.#bars.forEach((bar, number) => bar.classList.toggle("played", number < share * BARS));
    this.#slider.value = 100 * share;
    this.#slider.disabled = !seconds;
    const [now, total] = [position, seconds].map((time) => clock(Math.round(time)));
    this.#slider.ariaValueText = `${now} of ${total}`;
    this.#time.textContent = seconds ? `${now} / ${total}` : "";
  }
}
