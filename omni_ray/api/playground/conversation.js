// One Realtime session: what the page sends, and what it does with each event.

import { openSocket } from "./api.js";
import { Card } from "./cards.js";
import { Player } from "./player.js";

const SECOND_OF_SILENCE = "A".repeat(64_000); // zeros, in base64
const PATIENCE = 10; // seconds that a duplex model gets to answer, while the microphone is off

export class Conversation {
  player = new Player();
  #page;
  #opening;
  #socket;
  #converses;
  #duplex = false;
  #clock; // a duplex model's time passes only with its audio
  #quietSeconds = 0;
  #unconfirmed = ""; // a text to read, until the server has taken it
  #turns = new Map(); // the user's cards, by item id
  #replies = new Map(); // by response id

  // `page` has `voice()`, `asr()`, `llm()`, `duplex()`, `listening()`, `status(text)`,
  // `problem(error)`, `refused(text)` and `closed()`.
  constructor(page) {
    this.#page = page;
  }

  async open() {
    const fresh = !this.#opening;
    if (fresh) this.#duplex = this.#page.duplex();
    this.#opening ??= openSocket(this.#duplex, (event) => this.#take(event), () => this.#closed());
    try {
      this.#socket = await this.#opening;
    } catch (error) {
      this.#opening = null;
      throw error;
    }
    this.sendChoices();
    if (fresh && this.#duplex) {
      // Only for the user's transcripts.
      this.send("session.update", { session: { audio: { input: { turn_detection: { type: "server_vad" } } } } });
      this.#quietSeconds = PATIENCE;
      this.#clock = setInterval(() => this.#tick(), 1000);
    }
  }

  end() {
    if (!this.#socket) return;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.player.stop();
    this.#forget("");
  }

  #tick() {
    const speaking = [...this.#replies.values()].some((reply) => !reply.done);
    if (speaking || this.#page.listening()) this.#quietSeconds = 0;
    if (!this.#page.listening() && this.#quietSeconds++ < PATIENCE) {
      this.send("input_audio_buffer.append", { audio: SECOND_OF_SILENCE });
    }
  }

  send(type, fields = {}) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify({ type, ...fields }));
  }

  sendChoices() {
    const [voice, asr, llm] = [this.#page.voice(), this.#page.asr(), this.#page.llm()];
    const session = { audio: {} };
    if (llm) session.model = llm;
    if (asr) session.audio.input = { transcription: { model: asr } };
    if (voice) session.audio.output = { voice };
    this.send("session.update", { session });
  }

  ask(text) {
    if (!this.#duplex) this.stop();
    new Card("user", "You").add(text).end();
    this.send("conversation.item.create", { item: message(text) });
    if (this.#duplex) this.#quietSeconds = 0;
    else this.send("response.create");
  }

  read(text) {
    this.stop();
    const instructions = "Read the text aloud.";
    this.#unconfirmed = text;
    this.send("response.create", { response: { conversation: "none", instructions, input: [message(text)] } });
  }

  // A turn that is under way counts as finished.
  microphoneClosed() {
    if (![...this.#turns.values()].some((turn) => turn.speaking)) return;
    this.send("input_audio_buffer.append", { audio: SECOND_OF_SILENCE });
  }

  stop() {
    this.send("response.cancel"); // one may have begun that we have not heard of yet
    for (const [response_id, reply] of this.#replies) {
      if (!reply.done) this.send("response.cancel", { response_id });
    }
    this.#silence();
  }

  #silence() {
    for (const reply of this.#replies.values()) reply.muted = true;
    for (const [{ inside, item_id }, seconds] of this.player.stop()) {
      if (!inside) continue;
      const audio_end_ms = Math.round(seconds * 1000);
      this.send("conversation.item.truncate", { item_id, content_index: 0, audio_end_ms });
      this.send("conversation.item.retrieve", { item_id });
    }
  }

  #take(event) {
    const turn = this.#turns.get(event.item_id);
    const reply = this.#replies.get(event.response_id ?? event.response?.id);
    switch (event.type) {
      case "session.created":
        this.#converses = event.session.type === "realtime";
        break;
      case "input_audio_buffer.speech_started":
        if (!this.#duplex) this.#silence();
        this.#turns.set(event.item_id, { card: new Card("user", "You"), speaking: true });
        this.#page.status("Hearing you");
        break;
      case "input_audio_buffer.speech_stopped":
        turn.speaking = false;
        this.#page.status();
        break;
      case "conversation.item.input_audio_transcription.delta":
        turn.card.add(event.delta);
        break;
      case "conversation.item.input_audio_transcription.completed":
        turn.card.set(event.transcript); // it corrects the captions
        turn.card.end(event.transcript ? "" : "No words were heard.");
        if (!this.#converses) turn.card.draw(event.timeline);
        this.#turns.delete(event.item_id);
        break;
      case "conversation.item.input_audio_transcription.failed":
        turn.card.end(event.error.message, true);
        this.#turns.delete(event.item_id);
        break;
      case "response.created": {
        this.#unconfirmed = "";
        const inside = Boolean(event.response.conversation_id);
        const card = new Card("assistant", inside ? "Assistant" : "Read aloud");
        this.#replies.set(event.response.id, { card, inside, seconds: 0 });
        break;
      }
      case "response.output_item.added":
        reply.item_id = event.item.id;
        break;
      case "response.output_audio_transcript.delta":
      case "response.output_text.delta":
        reply.card.add(event.delta);
        break;
      case "response.output_audio.delta":
        if (!reply.muted) this.player.play(reply, event.delta);
        break;
      case "response.done": {
        const { status, status_details, timeline } = event.response;
        const notes = { cancelled: "Interrupted.", incomplete: "Cut off at the length limit." };
        reply.done = true;
        reply.card.end(status_details?.error?.message ?? notes[status], status === "failed").draw(timeline);
        if (status === "cancelled" && reply.inside && reply.item_id) {
          this.send("conversation.item.retrieve", { item_id: reply.item_id });
        }
        break;
      }
      case "conversation.item.retrieved":
        for (const { card, item_id } of this.#replies.values()) {
          const [{ transcript, text }] = event.item.content;
          if (item_id === event.item.id) card.keep(transcript ?? text, !this.#duplex);
        }
        break;
      case "error":
        if (event.error.code === "response_cancel_not_active") break;
        this.#page.problem(event.error);
        this.#page.refused(this.#unconfirmed);
    }
  }

  #closed() {
    this.#forget("The connection closed.");
    this.#page.closed();
  }

  #forget(fault) {
    clearInterval(this.#clock);
    for (const { card, done } of [...this.#turns.values(), ...this.#replies.values()]) {
      if (!done) card.end(fault || "Interrupted.", Boolean(fault));
    }
    this.#turns.clear();
    this.#replies.clear();
    this.#socket = this.#opening = null;
  }
}

function message(text) {
  return { type: "message", role: "user", content: [{ type: "input_text", text }] };
}
