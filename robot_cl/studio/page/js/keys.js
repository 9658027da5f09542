// What each key means. They are the terminal's.

/** In the order of a `Motion`. */
export const AXES = ["x", "y", "z", "yaw", "pitch", "grip"];

/** Key, axis, sign and label, in the order of the pad on the screen. */
export const MOVES = [
  ["q", "z", -1, "down"],
  ["w", "x", 1, "ahead"],
  ["e", "z", 1, "up"],
  ["o", "grip", -1, "open"],
  ["i", "pitch", 1, "tilt up"],
  ["c", "grip", 1, "close"],
  ["a", "y", 1, "left"],
  ["s", "x", -1, "back"],
  ["d", "y", -1, "right"],
  ["j", "yaw", 1, "turn ↺"],
  ["k", "pitch", -1, "tilt down"],
  ["l", "yaw", -1, "turn ↻"],
].map(([key, axis, sign, label]) => ({ key, axis, sign, label }));

const ARROWS = { arrowup: "w", arrowdown: "s", arrowleft: "a", arrowright: "d" };

export const moveFor = (key) => MOVES.find((move) => move.key === (ARROWS[key] ?? key));

/** `pad` is the index in the Gamepad API's standard layout. */
export const BUTTONS = [
  { button: "start", label: "Start", key: "enter", cap: "Enter", pad: 9 },
  { button: "accept", label: "Accept", key: "y", cap: "Y", pad: 0 },
  { button: "reject", label: "Reject", key: "n", cap: "N", pad: 1 },
  { button: "take_over", label: "Take over", key: " ", cap: "Space", pad: 5 },
  { button: "hand_back", label: "Hand back", key: " ", cap: "Space", pad: 5 },
  { button: "keep", label: "Keep", key: "enter", cap: "Enter", pad: 9, ends: true },
  { button: "redo", label: "Redo", key: "r", cap: "R", pad: 2, ends: true },
  { button: "fail", label: "Fail", key: "f", cap: "F", pad: 3, ends: true },
];
