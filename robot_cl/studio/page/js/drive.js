// Turns keys, the pad on the screen and a gamepad into messages. Each motion is also the heartbeat.

import { $, fill, h } from "./dom.js";
import { readGamepad, STOP } from "./gamepad.js";
import { AXES, BUTTONS, capOf, keyOf, MOVES } from "./keys.js";
import { link } from "./link.js";

const POLL_MS = 20;
const HEARTBEAT_MS = 90;
const SLOW = 0.3;

/** Moves by the key or the pointer that holds them down. */
const held = new Map();
const caps = new Map(MOVES.map((move) => [move, cap(move)]));
let slow = false;
let offered = { buttons: [], question: null };
let sent = { text: "", at: 0 };

const driving = () => link.robotInUse && link.state.control === "yours";

export const attending = () => !document.hidden && document.hasFocus() && !$("live").hidden;

/** Takes the frame that is on show, as only its buttons may be pressed. */
export function offer(frame) {
  offered = frame;
}

export const press = (button, task) => link.send("press", { button, task });

function pressWhere(matches) {
  const found = BUTTONS.find((each) => matches(each) && offered.buttons.includes(each.button));
  if (found) press(found.button);
}

function beat() {
  const gamepad = readGamepad();
  const active = driving() && attending();
  if (gamepad.pressed.includes(STOP)) press("stop");
  if (active) pressWhere(({ pads }) => pads.some((pad) => gamepad.pressed.includes(pad)));
  else held.clear();
  const moves = new Set(held.values());
  for (const [move, element] of caps) element.classList.toggle("held", moves.has(move));
  if (!driving()) return;
  const along = (axis) => {
    if (!link.state.steered) return 0;
    const keys = [...moves].reduce((sum, move) => sum + (move.axis === axis ? move.sign : 0), 0);
    return keys ? keys * (slow ? SLOW : 1) : (gamepad.motion[axis] ?? 0);
  };
  const motion = active ? AXES.map(along) : null;
  if (String(motion) === sent.text && performance.now() - sent.at < HEARTBEAT_MS) return;
  sent = { text: String(motion), at: performance.now() };
  link.send("move", { motion });
}

/** Whether the key presses a button, or follows a link, that was reached with Tab. */
function isForFocus({ key, target }) {
  if (!target.matches?.("button:enabled, a") || !target.checkVisibility()) return false;
  return key === "Enter" || (key === " " && target.matches("button"));
}

function keyDown(event) {
  // macOS sends no keyup while Command is down.
  if (event.ctrlKey || event.metaKey || event.altKey) return held.clear();
  if (!driving() || !attending() || isForFocus(event)) return;
  const key = keyOf(event);
  const move = MOVES.find((each) => each.key === key);
  slow = event.shiftKey;
  if (move || BUTTONS.some(({ keys }) => keys.includes(key))) event.preventDefault();
  if (event.repeat) return;
  if (move) held.set(event.code, move);
  pressWhere(({ keys }) => keys.includes(key));
  const task = /^Digit[1-9]$/.test(key) && offered.question?.tasks[key.at(-1) - 1];
  if (task) press("relabel", task);
  beat();
}

function keyUp(event) {
  slow = event.shiftKey;
  letGo(event.code);
}

/** A clicked button would keep the focus unseen, and take the next Enter or Space for itself. */
function keepFocusFree(event) {
  if (!event.target.closest("button, a")) return;
  event.preventDefault();
  document.activeElement.blur();
}

function letGo(holder) {
  held.delete(holder);
  beat();
}

function cap(move) {
  const element = h("button.cap", { tabIndex: -1 }, h("b", {}, capOf(move.key)), move.label);
  element.onpointerdown = (event) => {
    if (event.button !== 0) return;
    element.setPointerCapture(event.pointerId);
    held.set(event.pointerId, move);
    beat();
  };
  element.onlostpointercapture = (event) => letGo(event.pointerId);
  return element;
}

fill($("pad"), [...caps.values()], h("p.muted", {}, "Hold Shift to move slowly."));
addEventListener("keydown", keyDown);
addEventListener("keyup", keyUp);
for (const id of ["bar", "session"]) $(id).addEventListener("mousedown", keepFocusFree);
addEventListener("contextmenu", () => held.clear()); // The menu takes the keyup.
for (const type of ["blur", "focus", "visibilitychange"]) addEventListener(type, beat);
setInterval(beat, POLL_MS);
