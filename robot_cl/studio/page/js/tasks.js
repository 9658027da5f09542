// The workspace's tasks, for every field that names one.

import { call } from "./api.js";
import { $, fill } from "./dom.js";

export async function listTasks() {
  const { tasks } = await call("GET", "tasks");
  fill(
    $("task-names"),
    tasks.map(({ name, instruction }) => new Option(instruction, name)),
  );
  return tasks;
}
