// An episode's heading, with the means to label and retire it.

import { call, episodePath } from "./api.js";
import { fill, h, refill, toast } from "./dom.js";
import { editor } from "./editor.js";
import { modelLabelled, when } from "./words.js";

/** Returns the `element`, and a function to `show` newer labels. `changed` must fetch those. */
export function labels(episode, changed) {
  const [heading, editing, notice] = [h("div.labels"), h("div.labels"), h("p.row.retired")];
  let [row, form] = [episode, null];

  async function change(changes) {
    try {
      const { trained } = await call("PATCH", episodePath(row.id), changes);
      if (trained.length) toast(`Retired. Already trained on it: ${trained.join(", ")}.`, "note");
    } finally {
      await changed();
    }
  }

  function edit(opened) {
    form = opened ? editor(row, change, () => edit(false)) : null;
    fill(editing, form?.element);
    [heading.hidden, editing.hidden] = [opened, !opened];
    form?.element.elements.instruction.focus();
  }

  function show(newest) {
    row = newest;
    form?.follow(row);
    const shown = [row.task, row.instruction, row.success, row.outcome, row.retired];
    refill(heading, shown, () => [about(row), buttons(row, change, () => edit(true))]);
    notice.hidden = !row.retired;
  }

  // It is not where Retire is, or a second click would undo the first.
  const bringBack = h("button", { onclick: () => change({ retired: false }) }, "Bring back");
  fill(notice, "It is retired, and is not learned from.", bringBack);
  edit(false);
  show(episode);
  return { element: h("header", {}, heading, editing, notice), show };
}

function about(row) {
  const notes = [row.held_out && "held out", row.interrupted && "interrupted"];
  const facts = [row.task, row.kind, row.version, when(row.created), ...notes, row.id];
  return h(
    "div.grow",
    {},
    h("h1", {}, row.instruction),
    h("p.muted", {}, facts.filter(Boolean).join(" · ")),
  );
}

function buttons(row, change, edit) {
  const mark = modelLabelled(row);
  // A critic's verdict leaves its button unpressed, as pressing it is how a person agrees.
  const suggested = (success) => (mark && row.outcome === success ? "suggested" : "");
  const verdict = (text, success) =>
    h(
      `button.${success ? "success" : "failure"}.${suggested(success)}`,
      { ariaPressed: String(row.success === success), onclick: () => change({ success }) },
      text,
    );
  const button = (text, disabled, changes) =>
    h("button", { disabled, onclick: () => change(changes) }, text);
  const clear = button("Clear", row.success === null, { clear_success: true });
  return [
    mark && h("p", {}, row.outcome ? "Success, " : "Failure, ", mark),
    h("div.joined", {}, verdict("Success", true), verdict("Failure", false), clear),
    h("button", { onclick: edit }, "Edit"),
    button("Retire", row.retired, { retired: true }),
  ];
}
