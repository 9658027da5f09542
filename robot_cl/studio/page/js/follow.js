// Keeps a page up to date with the store, which other tabs and commands change too.

import { $ } from "./dom.js";
import { link } from "./link.js";

const PAUSE_MS = 1500;
/** A large workspace is asked less often, so that the server is idle most of the time. */
const PAUSE_PER_MS = 5;

/** Calls `refresh` again and again while `page` is in sight, and at once when a job ends. */
export function follow(page, refresh) {
  const ifSeen = async () => link.state && !$(page).hidden && !document.hidden && refresh();
  async function again() {
    const began = performance.now();
    try {
      await ifSeen();
    } finally {
      setTimeout(again, Math.max(PAUSE_MS, PAUSE_PER_MS * (performance.now() - began)));
    }
  }
  setTimeout(again, PAUSE_MS);
  for (const type of ["focus", "visibilitychange"]) addEventListener(type, ifSeen);
  for (const kind of ["session", "learning"]) link.onEnd(kind, ifSeen);
}
