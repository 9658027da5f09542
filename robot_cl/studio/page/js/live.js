// The live page, and its forms that begin a session.

import { call } from "./api.js";
import { $, onSubmit, setOptions } from "./dom.js";
import { follow } from "./follow.js";
import { link } from "./link.js";
import "./saved.js";
import { paintWaiting } from "./session.js";
import { listTasks } from "./tasks.js";

export async function showLive() {
  paintWaiting();
  await fillForms();
}

async function fillForms() {
  if (link.robotInUse) return;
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

link.on("state", (state) => {
  if (!state) return;
  $("idle").hidden = link.robotInUse;
  $("session").hidden = !link.robotInUse;
  for (const start of $("idle").querySelectorAll("form button")) start.disabled = link.running;
});
follow("live", fillForms);
for (const verb of ["teach", "record"]) onSubmit($(verb), (keys) => link.startSession(verb, keys));
