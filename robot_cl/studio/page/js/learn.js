// Starts and cancels learning, and shows how it is going.

import { call } from "./api.js";
import { $, h, onSubmit, refill, setOptions, styled } from "./dom.js";
import { follow } from "./follow.js";
import { link } from "./link.js";
import { counted, log } from "./words.js";

const WHY_NOT = {
  refuse: "the gate refused it",
  undecided: "the gate was undecided",
  skipped: "the gate was skipped",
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

/** Says only what happened then. The table tells which version is current now. */
function ending({ error, result, task, steps, gate }) {
  if (error) return h("p.error", {}, error);
  if (!result) {
    const resume = h("button", { onclick: () => learn({ task, steps, gate }) }, "Resume");
    const settings = [task, steps && counted(steps, "step"), !gate && "no gate"].filter(Boolean);
    return h("p.row", {}, resume, `Cancelled: ${settings.join(", ")}.`);
  }
  const verdict = result.gate?.verdict ?? "skipped";
  const why = WHY_NOT[verdict] ?? "the current version changed while the gate ran";
  const doubt = verdict === "untested" ? "untested" : "without being seen to work";
  const promoted = verdict === "pass" ? "promoted" : `promoted as the first, ${doubt}`;
  const then = result.promoted ? promoted : `not promoted, as ${why}`;
  return h("p", {}, `${result.version} is learned. It was then ${then}.`);
}

const learn = (keys) => call("POST", "learn", keys);

link.on("state", (state) => {
  const job = state?.learning;
  $("start-learning").disabled = Boolean(job?.running);
  $("cancel-learning").disabled = !job?.running;
  refill($("learning"), [job], () => job && [job.running ? progress(job) : ending(job), log(job)]);
});
onSubmit($("learn"), learn);
$("cancel-learning").onclick = () => call("DELETE", "learn");
follow("versions", fillLearnForm);
