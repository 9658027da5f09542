// The WebSocket. It emits `state` whenever that changes, and `frame` for each packet of pictures.

import { call } from "./api.js";
import { toast } from "./dom.js";
import { token } from "./token.js";

const RETRY_MS = 1000;

class Link extends EventTarget {
  /** The state that the server last sent. Null while there is no link. */
  state = null;
  #socket = null;

  connect() {
    const hex = (text) => [...text].map((letter) => letter.charCodeAt(0).toString(16)).join("");
    const address = new URL("api/live", location.href.replace(/^http/, "ws"));
    const protocols = token() ? ["robot-cl", `token.${hex(token())}`] : ["robot-cl"];
    this.#socket = new WebSocket(address, protocols);
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onmessage = ({ data }) => this.#receive(data);
    this.#socket.onclose = () => {
      this.#change(null);
      // A WebSocket cannot tell that it was refused for its token, as after a restart. A call can.
      const retry = () => Promise.allSettled([call("GET", "saved")]).then(() => this.connect());
      setTimeout(retry, RETRY_MS);
    };
  }

  get running() {
    return Boolean(this.state?.session?.running);
  }

  /** A session may still be running, to finish its learning, when it has let the robot go. */
  get robotInUse() {
    return this.running && !this.state.session.released;
  }

  send(type, fields = {}) {
    if (this.#socket?.readyState !== WebSocket.OPEN) return;
    this.#socket.send(JSON.stringify({ type, ...fields }));
  }

  /** Begins a session with this page in control. */
  startSession(verb, keys) {
    this.send(verb, keys);
    location.hash = "#/live";
  }

  on(type, handle) {
    this.addEventListener(type, (event) => handle(event.detail));
  }

  /** Calls `handle` whenever the "session" or "learning" comes to an end. */
  onEnd(kind, handle) {
    let ended;
    this.on("state", (state) => {
      const job = state?.[kind];
      if (job && !job.running && job.id !== ended) handle(job);
      if (job && !job.running) ended = job.id;
    });
  }

  #receive(data) {
    if (typeof data !== "string") return this.#emit("frame", data);
    const { state, error } = JSON.parse(data);
    return error ? toast(error) : this.#change(state);
  }

  #change(state) {
    this.state = state;
    this.#emit("state", state);
  }

  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}

export const link = new Link();
