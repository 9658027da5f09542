// The form for an episode's task and instruction. It saves only what was changed in it.

import { h, onSubmit } from "./dom.js";
import { listTasks } from "./tasks.js";

/** Returns the `element`, and a function with which untouched fields `follow` newer labels. */
export function editor(row, change, close) {
  const task = h("input", { name: "task", required: true, maxLength: 100 });
  const instruction = h("input.grow", { name: "instruction", required: true });
  task.setAttribute("list", "task-names");
  /** For each field, the label that the person last saw. */
  const seen = {};
  let [newest, tasks, typed] = [row, [], false];

  function follow(labels) {
    newest = labels;
    if (task.value === (seen.task ?? "")) task.value = seen.task = labels.task;
    if (typed) return;
    seen.instruction = labels.instruction;
    const other = task.value !== seen.task && tasks.find(({ name }) => name === task.value);
    instruction.value = other ? other.instruction : labels.instruction;
  }

  async function save(given) {
    const moved = given.task !== seen.task;
    if (!moved && given.instruction === seen.instruction) return close();
    // A task that came alone would bring its own instruction with it.
    const changes = moved ? given : { instruction: given.instruction };
    const expected = Object.fromEntries(Object.keys(changes).map((key) => [key, seen[key]]));
    try {
      await change({ ...changes, expected });
      close();
    } catch (error) {
      // A conflict tells them of the newer labels.
      if (error.cause === 409) for (const key of Object.keys(changes)) seen[key] = newest[key];
      throw error;
    }
  }

  task.oninput = () => follow(newest);
  instruction.oninput = () => (typed = true);
  follow(row);
  listTasks().then((listed) => {
    tasks = listed;
    follow(newest);
  });
  const element = h(
    "form.row.grow",
    {},
    h("label", {}, "Task", task),
    h("label.grow", {}, "Instruction", instruction),
    h("button.primary", {}, "Save"),
    h("button", { type: "button", onclick: close }, "Cancel"),
  );
  return { element: onSubmit(element, save), follow };
}
