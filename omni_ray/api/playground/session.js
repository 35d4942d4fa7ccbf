// One Realtime socket: what the page sends on it, and how its events become turns and sound.

import { realtimeSocket } from "./api.js";
import { ApiError, explain } from "./errors.js";
import { announce } from "./notices.js";
import { RATE, fromBase64, toBase64 } from "./pcm.js";
import { Player } from "./player.js";
import { settings } from "./settings.js";
import { openTurn } from "./turns.js";

const DUPLEX_WAIT_SECONDS = 10; // that a duplex model gets to answer, while the microphone is off
const CLOSE_WAIT_MS = 5000; // for the last transcript, and for how much of an answer was heard
// An event id whose errors need no telling, such as a cancel that came after the answer's end.
const BEST_EFFORT = "best_effort";
const LOOKUP = "lookup"; // and one for asking what was heard of an answer
// The socket closes next, which matters only if something is under way.
const CLOSING_CODES = ["session_expired", "shutting_down", "invalid_api_key"];
const NOTES = { cancelled: "Interrupted.", incomplete: "Cut off at the length limit." };

export class Session {
  isOpen = false; // from when the server has taken the settings, until `close`
  #listener;
  #socket;
  #duplex;
  #echo = {}; // the settings, as the server last gave them back
  #player = new Player(() => this.#listener.changed());
  #userTurns = new Map(); // spoken ones that lack their transcript, by item id
  #isUserSpeaking = false;
  #question = null; // the typed turn that waits for its answer to begin
  #typedTurns = new Map(); // by id, which is also their item's and their event's
  #replies = new Map(); // by response id
  #lookups = 0; // that are unanswered
  #opening; // `{ resolve, reject }`
  #closing; // resolves once it has closed
  #onClosed;
  #lastError;
  #clock;
  #quietSeconds = DUPLEX_WAIT_SECONDS;
  #hasMicrophoneAudio = false; // in the last second

  // `listener` has `changed()`, `failed(error)`, `refused(turn, error)` and `dropped(error, wasBusy)`.
  constructor(listener) {
    this.#listener = listener;
  }

  get isUserSpeaking() {
    return this.#isUserSpeaking;
  }

  get isAnswering() {
    return this.#player.isPlaying || Boolean(this.#question) || this.#openReplies.length > 0;
  }

  get #openReplies() {
    return [...this.#replies.values()].filter((reply) => !reply.done);
  }

  // Connects, and gives the model the earlier `messages`.
  async open(messages, signal) {
    this.#duplex = settings().duplex;
    const socket = (this.#socket = await realtimeSocket(this.#duplex, signal));
    socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    socket.onopen = () => this.configure();
    try {
      await new Promise((resolve, reject) => {
        this.#opening = { resolve, reject };
        socket.onclose = () => reject(new ApiError({ code: "socket_refused" }));
        signal.addEventListener("abort", () => reject(signal.reason));
      });
    } catch (error) {
      this.#shut();
      throw error;
    }
    this.#opening = null;
    this.isOpen = true;
    socket.onclose = ({ reason }) => this.#onDrop(reason);
    if (this.#duplex) this.#clock = setInterval(() => this.#tick(), 1000);
    else if (settings().llm) {
      for (const { role, content } of messages) this.#send("conversation.item.create", { item: item(role, content) });
    }
  }

  configure() {
    this.#send("session.update", { session: sessionFields(settings()) });
  }

  hear(samples) {
    this.#hasMicrophoneAudio = true;
    this.#send("input_audio_buffer.append", { audio: toBase64(samples) });
  }

  // Ends a spoken turn by hand. It is answered once its transcript shows that it has words.
  finishTurn() {
    this.#send("input_audio_buffer.commit");
  }

  // Adds a typed turn. Its answer is asked for once the server has taken it.
  ask(turn) {
    if (!this.#duplex) this.stopAnswer();
    this.#question = turn;
    const { id, text } = turn.record;
    this.#typedTurns.set(id, turn);
    this.configure();
    this.#send("conversation.item.create", { event_id: id, item: { id, ...item("user", text) } });
  }

  stopAnswer() {
    this.#question = null;
    this.#send("response.cancel", { event_id: BEST_EFFORT }); // one may have begun that we have not heard of
    for (const { id } of this.#openReplies) this.#send("response.cancel", { event_id: BEST_EFFORT, response_id: id });
    this.#silence();
    this.#listener.changed();
  }

  // Falls silent at once. The socket closes when the turns have their final text.
  close() {
    if (!this.isOpen) return this.#closing;
    this.isOpen = false;
    clearInterval(this.#clock);
    if (this.#isUserSpeaking || this.#userTurns.size) this.#send("input_audio_buffer.commit", { event_id: BEST_EFFORT });
    this.stopAnswer();
    this.#closing = new Promise((resolve) => (this.#onClosed = resolve));
    this.#clock = setTimeout(() => this.#shut(), CLOSE_WAIT_MS);
    this.#shutIfSettled();
    return this.#closing;
  }

  // Closes now, and waits for nothing.
  abandon() {
    this.#shut();
  }

  #send(type, fields = {}) {
    if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify({ type, ...fields }));
  }

  // A duplex model's time passes only with its audio, so it gets silence while it has none.
  #tick() {
    const hasAudio = this.#hasMicrophoneAudio;
    if (hasAudio || this.#openReplies.length) this.#quietSeconds = 0;
    if (!hasAudio && this.#quietSeconds++ < DUPLEX_WAIT_SECONDS) this.hear(new Int16Array(RATE));
    this.#hasMicrophoneAudio = false;
  }

  // Stops the sound, and tells the server how much of it was heard.
  #silence() {
    for (const reply of this.#replies.values()) reply.muted = true;
    for (const [{ itemId }, seconds] of this.#player.stop()) {
      const cut = { item_id: itemId, content_index: 0, audio_end_ms: Math.round(seconds * 1000) };
      this.#send("conversation.item.truncate", { event_id: BEST_EFFORT, ...cut });
      this.#lookUp(itemId);
    }
  }

  #lookUp(itemId) {
    this.#lookups++;
    this.#send("conversation.item.retrieve", { event_id: LOOKUP, item_id: itemId });
  }

  #receive(event) {
    if (event.type === "error") this.#onError(event.error);
    else if (event.type.startsWith("response.")) this.#onResponseEvent(event);
    else this.#onConversationEvent(event);
    this.#shutIfSettled();
    this.#listener.changed();
  }

  #onConversationEvent(event) {
    switch (event.type) {
      case "session.updated":
        this.#echo = event.session;
        this.#opening?.resolve();
        break;
      case "input_audio_buffer.speech_started":
        if (!this.#duplex && settings().bargeIn) this.#silence();
        this.#isUserSpeaking = true;
        this.#userTurn(event.item_id);
        break;
      case "input_audio_buffer.speech_stopped":
      case "input_audio_buffer.committed":
        this.#isUserSpeaking = false;
        this.#userTurn(event.item_id);
        break;
      case "conversation.item.input_audio_transcription.delta":
        if (settings().captions) this.#userTurn(event.item_id).add(event.delta);
        break;
      case "conversation.item.input_audio_transcription.completed":
        this.#onTranscript(event);
        break;
      case "conversation.item.input_audio_transcription.failed":
        this.#userTurn(event.item_id).end({ note: explain(new ApiError(event.error)), failed: true });
        this.#userTurns.delete(event.item_id);
        break;
      case "conversation.item.done":
        if (event.item.id !== this.#question?.record.id) break;
        if (this.#duplex) [this.#question, this.#quietSeconds] = [null, 0]; // the model decides when to answer
        else this.#send("response.create", { event_id: event.item.id, response: { metadata: { question: event.item.id } } });
        break;
      case "conversation.item.retrieved": {
        this.#lookups--;
        const [{ transcript, text } = {}] = event.item.content;
        [...this.#replies.values()].find((reply) => reply.itemId === event.item.id)?.turn.cutTo(transcript ?? text ?? "");
      }
    }
  }

  #userTurn(itemId) {
    if (!this.#userTurns.has(itemId)) this.#userTurns.set(itemId, openTurn("user"));
    return this.#userTurns.get(itemId);
  }

  #onTranscript({ item_id: itemId, transcript: text, timeline }) {
    const { asr, llm, turns } = settings();
    const turn = this.#userTurn(itemId);
    this.#userTurns.delete(itemId);
    // With no model to answer it, the transcript is the result.
    const result = llm ? {} : { timeline, request: { ...turn.record.request, model: asr } };
    turn.end({ text, note: text ? "" : "No words were heard.", ...result }); // the text corrects the captions
    if (!(text && turns === "manual" && this.isOpen)) return;
    this.stopAnswer();
    this.#send("response.create");
  }

  #onResponseEvent(event) {
    if (event.type === "response.created") return this.#onResponseCreated(event.response);
    const reply = this.#replies.get(event.response_id ?? event.response?.id);
    if (!reply) return;
    switch (event.type) {
      case "response.output_item.added":
        reply.itemId = event.item.id;
        break;
      case "response.output_audio_transcript.delta":
      case "response.output_text.delta":
        reply.turn.add(event.delta);
        break;
      case "response.output_audio.delta":
        if (!reply.muted) this.#player.play(reply, fromBase64(event.delta));
        break;
      case "response.done":
        this.#onResponseDone(reply, event.response);
    }
  }

  #onResponseCreated({ id, metadata, output_modalities: modalities, audio }) {
    if (!this.isOpen) return this.#send("response.cancel", { event_id: BEST_EFFORT, response_id: id });
    const question = metadata?.question === this.#question?.record.id ? this.#question : null;
    if (question) this.#question = null;
    const { model, instructions } = this.#echo;
    const voice = modalities.includes("audio") ? audio.output.voice : "";
    const turn = openTurn("assistant", { model, instructions: instructions ?? "", voice });
    // The answer to a question that has been stopped or replaced is already being cancelled.
    this.#replies.set(id, { id, turn, question, seconds: 0, muted: Boolean(metadata?.question && !question) });
  }

  #onResponseDone(reply, { status, status_details: details, timeline }) {
    const { turn, question } = reply;
    const error = status === "failed" ? new ApiError(details.error) : null;
    reply.done = true;
    if (status !== "completed" && !turn.record.text && !turn.record.unheard) {
      turn.remove();
      if (error && question) this.#refuse(question, error);
      else if (error) this.#listener.failed(error);
      return;
    }
    turn.end({ timeline, failed: Boolean(error), note: error ? explain(error) : turn.record.note || (NOTES[status] ?? "") });
    if (status === "cancelled" && reply.itemId) this.#lookUp(reply.itemId);
    if (error) announce(explain(error));
    else if (!turn.record.request.voice) announce(turn.record.text); // a spoken answer needs no reading out
  }

  // Takes a typed turn out of the conversation, so that it can be changed and sent again.
  #refuse(question, error) {
    if (question === this.#question) this.#question = null;
    this.#send("conversation.item.delete", { event_id: BEST_EFFORT, item_id: question.record.id });
    this.#listener.refused(question, error);
  }

  #onError(fields) {
    const error = (this.#lastError = new ApiError(fields));
    if (fields.event_id === BEST_EFFORT) return;
    if (fields.event_id === LOOKUP) this.#lookups--;
    else if (this.#opening) this.#opening.reject(error);
    else if (this.#typedTurns.has(fields.event_id)) this.#refuse(this.#typedTurns.get(fields.event_id), error);
    else if (this.isOpen && !CLOSING_CODES.includes(error.code)) this.#listener.failed(error);
  }

  // The server gives its last error's code as the reason for closing.
  #onDrop(reason) {
    const error = this.#lastError?.code === reason ? this.#lastError : new ApiError({ code: "connection_lost" });
    const unanswered = this.#question ?? this.#openReplies.find(({ turn }) => !turn.record.text)?.question;
    const [wasOpen, wasBusy] = [this.isOpen, this.#openReplies.length > 0];
    this.#shut();
    if (unanswered) this.#listener.refused(unanswered, error);
    if (wasOpen) this.#listener.dropped(error, wasBusy);
  }

  #shutIfSettled() {
    if (this.#closing && !this.#userTurns.size && !this.#openReplies.length && !this.#lookups) this.#shut();
  }

  #shut() {
    this.isOpen = this.#isUserSpeaking = false;
    this.#question = null;
    clearTimeout(this.#clock);
    this.#player.stop();
    if (this.#socket) this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket?.close();
    for (const turn of [...this.#userTurns.values(), ...this.#openReplies.map((reply) => reply.turn)]) {
      if (turn.record.text || turn.record.unheard) turn.end({ note: "Interrupted." });
      else turn.remove();
    }
    this.#userTurns.clear();
    this.#replies.clear();
    this.#onClosed?.();
  }
}

function item(role, text) {
  return { type: "message", role, content: [{ type: role === "user" ? "input_text" : "output_text", text }] };
}

// The page's settings, as a Realtime session's. Null restores a field's default.
function sessionFields({ asr, llm, voice, speed, instructions, turns, pause, language, bargeIn, spoken, duplex }) {
  const detection = turns === "manual" ? null : {
    type: turns,
    silence_duration_ms: turns === "server_vad" ? Math.round(pause * 1000) : null,
    interrupt_response: bargeIn,
  };
  const input = asr ? { transcription: { model: asr, language: language || null }, turn_detection: detection } : {};
  if (!llm) return { type: "transcription", audio: { input } };
  return {
    model: llm,
    instructions: instructions.toWellFormed() || null,
    output_modalities: [spoken ? "audio" : "text"],
    audio: { input, output: spoken ? { voice, speed: duplex ? 1 : speed } : {} },
  };
}
