// What the server has: its models and voices. It keeps asking until it gets an answer.

import { requestJson, withTimeout } from "./api.js";

const LONGEST_RETRY_MS = 10_000;

// It fires `change` after each attempt to load.
class Catalog extends EventTarget {
  models = null; // until they have loaded
  voices = [];
  storedVoices = [];
  error = null; // of the last attempt
  #attempts = 0;
  #retryMs = 1000;
  #retry;

  modelsFor(task) {
    return (this.models ?? []).filter((model) => model.tasks.includes(task));
  }

  // Until the server has said otherwise, everything is worth trying.
  can(task) {
    return !this.models || this.modelsFor(task).length > 0;
  }

  model(id) {
    return this.models?.find((model) => model.id === id);
  }

  // Each has the `id` that a request sends, and a `name` to show.
  voicesOf(modelId) {
    const bare = (id) => (id.startsWith(`${modelId}/`) ? id.slice(modelId.length + 1) : id);
    const listed = this.voices.filter((voice) => voice.model === modelId).map(({ id }) => ({ id, name: bare(id) }));
    if (!this.model(modelId)?.voice_cloning) return listed;
    // The server lists stored voices only under the first model that clones.
    const names = new Set(this.storedVoices.map(({ name }) => name));
    for (const { name } of listed) names.delete(name);
    return [...listed, ...[...names].map((name) => ({ id: `${modelId}/${name}`, name }))];
  }

  // Throws if the models cannot be had.
  async ready(signal) {
    if (this.models) return;
    const error = await this.load(signal);
    if (!this.models) throw error;
  }

  // Returns the error, if it fails. Attempts overlap, so that one that hangs holds up no other.
  async load(outer) {
    const attempt = ++this.#attempts;
    clearTimeout(this.#retry);
    let error = null;
    try {
      await withTimeout(async (signal) => {
        const { data: models } = await requestJson("v1/models", { signal });
        // A voice store that is down must not take the models with it.
        const listing = await requestJson("v1/audio/voices", { signal }).finally(() => (this.models = models));
        [this.voices, this.storedVoices] = [listing.voices, listing.uploaded_voices];
      }, outer);
    } catch (caught) {
      error = caught;
    }
    if (attempt === this.#attempts) this.#settle(error);
    this.dispatchEvent(new Event("change"));
    return error;
  }

  #settle(error) {
    if (error?.name !== "AbortError") this.error = error;
    if (!error || error.code === "invalid_api_key") return;
    this.#retry = setTimeout(() => this.load(), this.#retryMs);
    this.#retryMs = Math.min(2 * this.#retryMs, LONGEST_RETRY_MS);
  }
}

export const catalog = new Catalog();
