// A session in progress: the view, the prompt, the policy's question and who has control.

import { showButtons } from "./buttons.js";
import { paint, unpack } from "./cameras.js";
import { $, h, refill, styled } from "./dom.js";
import { attending, offer } from "./drive.js";
import { link } from "./link.js";
import { log, percent } from "./words.js";

const ACTORS = { policy: "The policy drives", teacher: "The teacher drives", hold: "Holding" };
const PHASES = { ready: "Ready", moving: "Moving to the start", judging: "Finished" };
const VERBS = { record: "Recording", teach: "Teaching", replay: "Taking over" };
const HURRY_S = 15;
const BLANK = {
  pictures: [],
  buttons: [],
  joints: [],
  question: null,
  uncertainty: null,
  left_s: null,
};

/** Packets that are not yet painted. Until they are, the server sends no more. */
let waiting = [];
let painting = false;
let shown = BLANK;
let sessionId;

export async function paintWaiting() {
  if (painting) return;
  painting = true;
  try {
    while (waiting.length > 0 && !$("live").hidden && !document.hidden) {
      const [packets, id] = [waiting.splice(0), sessionId];
      const frame = await unpack(packets.at(-1));
      if (id === sessionId) show(frame);
      packets.forEach(() => link.send("painted"));
    }
  } finally {
    painting = false;
  }
}

function show(frame) {
  paint($("live-cameras"), frame.pictures);
  offer((shown = frame));
  describe();
}

function describe() {
  const { session, control, steered } = link.state ?? {};
  const { phase, actor, question, joints, uncertainty, left_s } = shown;
  const mine = control === "yours";
  const say = (id, text) => refill($(id), [text], () => text);
  say("instruction", shown.instruction ?? "Starting…");
  say("session-about", [VERBS[session?.verb], shown.task].filter(Boolean).join(" · "));
  say("prompt", question ? "" : shown.prompt);
  say("actor", PHASES[phase] ?? ACTORS[actor]);
  say("clock", left_s !== null && `${minutes(left_s)} left`);
  $("clock").classList.toggle("warning", left_s <= HURRY_S);
  say("veil-text", veil(session, control));
  $("actor").className = `badge ${(phase === "running" && actor) || ""}`;
  $("veil").hidden = !veil(session, control);
  $("claim").hidden = control !== "free" || session?.stopping;
  $("release").hidden = !mine;
  $("pad").hidden = !steered;
  $("pad").inert = !mine;
  $("gauges").hidden = joints.length === 0;
  showButtons(shown, mine);
  refill($("gauges"), [joints, uncertainty], () => [
    uncertainty !== null && gauge("uncertainty", uncertainty, percent(uncertainty), "doubt"),
    joints.map(({ name, value, low, high }) =>
      gauge(name, high > low ? (value - low) / (high - low) : 0, value?.toFixed(2) ?? "–", "joint"),
    ),
  ]);
  refill($("session-log"), [session?.log], () => session && log(session));
}

function veil(session, control) {
  if (!session) return "No link.";
  if (session.stopping) return "Stopping, and saving the episode…";
  if (control === "taken") return "You are watching. Someone else has control.";
  if (control === "free") return "Nobody has control, so the robot holds.";
  if (shown === BLANK) return "Preparing the robot…";
  return attending() ? "" : "The robot holds while this page is not in focus. Click to go on.";
}

const minutes = (seconds) =>
  `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;

function gauge(name, share, text, kind) {
  const bar = styled(h("span.meter"), { "--share": Math.max(0, Math.min(share, 1)) });
  return h(`div.gauge.${kind}`, {}, h("span", {}, name), bar, h("data", {}, text));
}

link.on("frame", (packet) => {
  waiting.push(packet);
  paintWaiting();
});
link.on("state", (state) => {
  if (!state) waiting = [];
  else if (state.session?.id !== sessionId) {
    waiting.splice(0).forEach(() => link.send("painted"));
    sessionId = state.session?.id;
    show(BLANK);
  }
  describe();
});
$("claim").onclick = () => link.send("claim");
$("release").onclick = () => link.send("release");
addEventListener("visibilitychange", paintWaiting);
for (const type of ["blur", "focus"]) addEventListener(type, describe);
