// The workspace's tasks, for every field that names one.

import { call } from "./api.js";
import { $, refill } from "./dom.js";

export async function listTasks() {
  const { tasks } = await call("GET", "tasks");
  refill($("task-names"), tasks, () =>
    tasks.map(({ name, instruction }) => new Option(instruction, name)),
  );
  return tasks;
}
