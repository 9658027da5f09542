// Chooses the page from the address, and keeps the bar above it up to date.

import { Refusal, Superseded } from "./api.js";
import "./clicks.js";
import { $, toast } from "./dom.js";
import { showEpisode } from "./episode.js";
import { showList } from "./list.js";
import { link } from "./link.js";
import { showLive } from "./live.js";
import { showVersions } from "./versions.js";
import { percent } from "./words.js";

const PAGES = new Map([
  ["episodes", (id, step) => Promise.all([showList(id), showEpisode(id, Number(step) || 0)])],
  ["live", showLive],
  ["versions", showVersions],
]);

function route() {
  const [, wanted, ...rest] = location.hash.split("/");
  const page = PAGES.has(wanted) ? wanted : "episodes";
  for (const name of PAGES.keys()) {
    $(name).hidden = name !== page;
    $(`to-${name}`).ariaCurrent = name === page ? "page" : null;
  }
  $(`to-${page}`).href = location.hash || "#/episodes";
  PAGES.get(page)(...rest.map(decodeURIComponent));
}

function activity({ robot, learning }) {
  if (!learning?.running) return `Robot: ${robot}`;
  const { done, total } = learning.progress ?? {};
  return `Learning ${learning.task}${total ? `, ${percent(done / total)}` : ""} · Robot: ${robot}`;
}

const stop = () => link.send("press", { button: "stop" });

link.on("state", (state) => {
  $("offline").hidden = state !== null || $("login").open;
  $("stop").disabled = !link.running;
  $("to-live").classList.toggle("running", link.robotInUse);
  $("activity").textContent = state ? activity(state) : "";
});
$("stop").addEventListener("pointerdown", stop);
$("stop").addEventListener("click", stop);
addEventListener("keydown", (event) => event.key === "Escape" && !event.repeat && stop(), true);
addEventListener("unhandledrejection", (event) => {
  if (event.reason instanceof Superseded) event.preventDefault();
  if (!(event.reason instanceof Refusal)) return;
  event.preventDefault();
  toast(event.reason.message);
});
addEventListener("hashchange", route);
route();
link.connect();
