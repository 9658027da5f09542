// What each key means. They are the terminal's, and go by their place, whatever the layout.

/** In the order of a `Motion`. */
export const AXES = ["x", "y", "z", "yaw", "pitch", "grip"];

/** Key, axis, sign and label, in the order of the pad on the screen. */
export const MOVES = [
  ["KeyQ", "z", -1, "down"],
  ["KeyW", "x", 1, "ahead"],
  ["KeyE", "z", 1, "up"],
  ["KeyO", "grip", -1, "open"],
  ["KeyI", "pitch", 1, "tilt up"],
  ["KeyC", "grip", 1, "close"],
  ["KeyA", "y", 1, "left"],
  ["KeyS", "x", -1, "back"],
  ["KeyD", "y", -1, "right"],
  ["KeyJ", "yaw", 1, "turn ↺"],
  ["KeyK", "pitch", -1, "tilt down"],
  ["KeyL", "yaw", -1, "turn ↻"],
].map(([key, axis, sign, label]) => ({ key, axis, sign, label }));

/**
 * `pads` are indices in the Gamepad API's standard layout. Of two that are on offer, a key they
 * share presses the first.
 */
export const BUTTONS = [
  { button: "start", label: "Start", keys: ["Enter"], pads: [9], kind: "primary" },
  { button: "take_over", label: "Take over", keys: ["Space"], pads: [5], kind: "teach" },
  { button: "hand_back", label: "Hand back", keys: ["KeyH", "Space"], pads: [4, 5] },
  { button: "keep", label: "Keep", keys: ["Enter"], pads: [9] },
  { button: "redo", label: "Redo", keys: ["KeyR"], pads: [2] },
  { button: "fail", label: "Fail", keys: ["KeyF"], pads: [3] },
  { button: "accept", label: "Accept", keys: ["KeyY"], pads: [0], kind: "answer" },
  { button: "reject", label: "Reject", keys: ["KeyN"], pads: [1], kind: "answer" },
];

const ALIASES = {
  ArrowUp: "KeyW",
  ArrowDown: "KeyS",
  ArrowLeft: "KeyA",
  ArrowRight: "KeyD",
  NumpadEnter: "Enter",
};

export const keyOf = ({ code }) => ALIASES[code] ?? code.replace(/^Numpad(?=\d)/, "Digit");

/** Only some browsers tell what is printed on the keys. */
const layout = await navigator.keyboard?.getLayoutMap().catch(() => null);

export function capOf(key) {
  const printed = key.startsWith("Key") && layout?.get(key)?.toUpperCase();
  return printed || key.replace(/^(Key|Digit)/, "");
}
