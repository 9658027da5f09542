// Starts and cancels learning, and shows how it is going.

import { call } from "./api.js";
import { $, h, onSubmit, refill, setOptions, styled } from "./dom.js";
import { link } from "./link.js";
import { log } from "./words.js";

const WHY_NOT = {
  refuse: "the gate refused it",
  undecided: "the gate is undecided",
  pass: "the current version changed while the gate ran",
};

/** Offers the tasks that have episodes, starting at the newest one's. */
export async function fillLearnForm() {
  const { tasks, episodes } = await call("GET", "episodes?limit=1");
  const { task } = $("learn").elements;
  setOptions(task, tasks, null, task.value || episodes[0]?.task);
}

function progress({ progress, stopping }) {
  const { description = "Starting…", done, total, unit, note } = progress ?? {};
  const count = unit && `${done}${total ? ` of ${total}` : ""} ${unit}`;
  const words = stopping ? ["Saving a checkpoint…"] : [description, count, note];
  const meter = total
    ? styled(h("span.meter"), { "--share": done / total })
    : h("span.meter.endless");
  return [meter, h("p.muted", {}, words.filter(Boolean).join(" · "))];
}

function ending({ error, result }) {
  if (error) return h("p.error", {}, error);
  if (!result) return h("p", {}, "Cancelled. Learn with the same settings to resume.");
  if (result.promoted) return h("p", {}, `${result.version} is promoted, and is now current.`);
  const why = WHY_NOT[result.gate?.verdict] ?? "the gate was skipped";
  return h("p", {}, `${result.version} is kept but not promoted: ${why}.`);
}

link.on("state", (state) => {
  const job = state?.learning;
  $("start-learning").disabled = Boolean(job?.running);
  $("cancel-learning").hidden = !job?.running;
  refill($("learning"), [job], () => job && [job.running ? progress(job) : ending(job), log(job)]);
});
onSubmit($("learn"), (keys) => call("POST", "learn", keys));
$("cancel-learning").onclick = () => call("DELETE", "learn");
