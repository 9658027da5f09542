// The live page: the forms that begin a sitting, and how the last one ended.

import { call } from "./api.js";
import { $, h, onSubmit, refill, setOptions } from "./dom.js";
import { link } from "./link.js";
import { paintWaiting } from "./sitting.js";
import { listTasks } from "./tasks.js";
import { counted, episodeLink, log } from "./words.js";

const MAX_LINKS = 12;

export async function showLive() {
  paintWaiting();
  if (!link.running) await fillForms();
}

async function fillForms() {
  const [tasks, { current, versions }] = await Promise.all([listTasks(), call("GET", "versions")]);
  const known = versions.find(({ name }) => name === current)?.tasks ?? [];
  const { task, version } = $("teach").elements;
  const names = new Set([...known.toReversed(), ...tasks.map(({ name }) => name)]);
  setOptions(task, [...names]);
  setOptions(
    version,
    versions.map(({ name }) => name),
    current ? `Current (${current})` : "None is current",
  );
}

function ending(sitting) {
  const saved = sitting.result?.episodes ?? [];
  const title = sitting.result
    ? `Saved ${counted(saved.length, "episode")}`
    : "The sitting ended early";
  return [
    h("h2", {}, title),
    sitting.error && h("p.error", {}, sitting.error),
    log(sitting),
    saved.length > 0 &&
      h(
        "p.row",
        {},
        saved.slice(-MAX_LINKS).map((id) => episodeLink(id)),
        h("span.grow"),
        h("a", { href: "#/versions" }, "Learn a new version →"),
      ),
  ];
}

link.on("state", (state) => {
  if (!state) return;
  $("idle").hidden = link.running;
  $("sitting").hidden = !link.running;
  $("ended").hidden = !state.sitting;
  if (state.sitting && !link.running)
    refill($("ended"), state.sitting, () => ending(state.sitting));
});
link.onEnd("sitting", () => $("live").hidden || fillForms());
for (const verb of ["teach", "record"]) onSubmit($(verb), (keys) => link.sit(verb, keys));
