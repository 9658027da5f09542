// A session's buttons. Each keeps its place, on offer or not, so a second click finds no other.

import { $, fill, h, refill } from "./dom.js";
import { press } from "./drive.js";
import { BUTTONS, capOf } from "./keys.js";

const pushButtons = new Map(BUTTONS.map((each) => [each.button, pushButton(each)]));

/** Enables those of the frame, if this page has control. */
export function showButtons({ buttons, question }, mine) {
  for (const [name, element] of pushButtons) element.disabled = !(mine && buttons.includes(name));
  $("question").hidden = !question;
  refill($("question"), [question, mine], () => question && asked(question, mine));
}

function pushButton({ button, label, keys, task, kind = "" }) {
  const cap = keys.length > 0 && [" ", h("kbd", {}, capOf(keys[0]))];
  return h(`button.${button}.${kind}`, { onclick: () => press(button, task) }, label, cap);
}

function asked({ description, tasks }, mine) {
  const relabel = (task, index) => {
    const keys = index < 9 ? [`Digit${index + 1}`] : [];
    const element = pushButton({ button: "relabel", label: task, keys, task });
    return Object.assign(element, { disabled: !mine });
  };
  return [
    h("p", {}, h("strong", {}, "Is this plan right? "), description),
    h("div.row", {}, pushButtons.get("accept"), pushButtons.get("reject")),
    tasks.length > 0 && h("div.row", {}, h("span.muted", {}, "Or right for"), tasks.map(relabel)),
  ];
}

fill(
  $("buttons"),
  BUTTONS.filter(({ kind }) => kind !== "answer").map(({ button }) => pushButtons.get(button)),
);
