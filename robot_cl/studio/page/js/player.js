// The step that is on show. Its pictures and numbers follow as fast as they come, skipping steps
// if need be.

import { download, episodePath } from "./api.js";
import { paint, unpack } from "./cameras.js";
import { h } from "./dom.js";

export class Player {
  step = 0;
  speed = 1;
  playing = false;
  cameras = h("div.cameras");
  #episode;
  #listeners = [];
  #viewers = [];
  #painted = null;
  #fetching = false;
  #animation = 0;

  constructor(episode) {
    this.#episode = episode;
    this.last = episode.steps - 1;
    this.cameras.hidden = episode.cameras.length === 0;
  }

  /** `listener` is called at once too. */
  onStep(listener) {
    this.#listeners.push(listener);
    listener(this.step);
  }

  /** `viewer` is given each frame as it is painted: a `step`, its `time_s` and its `values`. */
  onFrame(viewer) {
    this.#viewers.push(viewer);
  }

  /** A step's place along the episode, from 0 to 1. */
  share(step) {
    return step / Math.max(this.last, 1);
  }

  seek(step) {
    this.step = step;
    this.pause();
  }

  pause() {
    cancelAnimationFrame(this.#animation);
    this.playing = false;
    this.#show(this.step);
  }

  toggle() {
    if (this.playing) return this.pause();
    let position = this.step === this.last ? 0 : this.step;
    let before = performance.now();
    const advance = () => {
      const now = performance.now();
      position += ((now - before) / 1000) * this.#episode.rate_hz * this.speed;
      before = now;
      if (position >= this.last || !this.cameras.closest("main:not([hidden])"))
        return this.seek(position);
      if (Math.floor(position) !== this.step) this.#show(position);
      this.#animation = requestAnimationFrame(advance);
    };
    this.playing = true;
    this.#show(position);
    advance();
  }

  #show(position) {
    this.step = Math.max(0, Math.min(Math.floor(position), this.last));
    for (const listener of this.#listeners) listener(this.step);
    if (!this.#fetching) this.#catchUp();
  }

  async #catchUp() {
    this.#fetching = true;
    try {
      while (this.#painted !== this.step) {
        const frame = await unpack(await download(`${episodePath(this.#episode.id)}/${this.step}`));
        paint(this.cameras, frame.pictures);
        for (const viewer of this.#viewers) viewer(frame);
        this.cameras.dataset.step = this.#painted = frame.step;
      }
    } finally {
      this.#fetching = false;
    }
  }
}
