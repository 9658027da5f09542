// The first gamepad with the standard layout, if there is one.

const DEAD_ZONE = 0.15;
export const STOP = 8;
let before = [];

const share = (value) =>
  (Math.sign(value) * Math.max(Math.abs(value) - DEAD_ZONE, 0)) / (1 - DEAD_ZONE);

/** Returns its motion by axis, and the indices of the buttons that went down since the last call. */
export function readGamepad() {
  const pad = navigator.getGamepads?.().find((each) => each?.mapping === "standard");
  if (!pad) return { motion: {}, pressed: [] };
  const down = pad.buttons.flatMap((button, index) => (button.pressed ? [index] : []));
  const pressed = down.filter((index) => !before.includes(index));
  before = down;
  const [y, x, yaw, z] = pad.axes.map((value) => share(-value));
  const between = (plus, minus) => share(pad.buttons[plus].value - pad.buttons[minus].value);
  return { motion: { x, y, z, yaw, pitch: between(12, 13), grip: between(7, 6) }, pressed };
}
