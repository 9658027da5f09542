// The episodes of the last session, each with its outcome as the store has it.

import { call, newestOnly } from "./api.js";
import { $, h, refill } from "./dom.js";
import { follow } from "./follow.js";
import { link } from "./link.js";
import { counted, episodeAddress, log } from "./words.js";

const load = newestOnly(() => call("GET", "saved"));
let rows = [];
let asked = "";

async function refresh() {
  rows = (await load()).episodes;
  show();
}

/** Returns the word, and the kind of badge. */
function ending({ retired, outcome, interrupted }, late) {
  if (retired) return ["retired", ""];
  if (outcome) return ["succeeded", "success"];
  if (outcome === false) return [late ? "failed, out of time" : "failed", "failure"];
  return [late ? "out of time" : interrupted ? "stopped" : "kept, unjudged", "teacher"];
}

function badges({ saved, out_of_time }, linked) {
  return rows
    .filter(({ id }) => saved.includes(id))
    .map((row) => {
      const [word, kind] = ending(row, out_of_time.includes(row.id));
      const text = `${saved.indexOf(row.id) + 1}: ${word}`;
      const href = episodeAddress(row.id);
      return h(`${linked ? "a" : "span"}.badge.${kind}`, { title: row.id, href }, text);
    });
}

function summary(session) {
  const { saved, running, error, cancelled, result, learn_every } = session;
  const doing = learn_every ? "Learning goes on, and Stop cancels it." : "The session is ending.";
  return [
    h("h2", {}, `Saved ${counted(saved.length, "episode")}`),
    running && h("p", {}, `The robot is free. ${doing}`),
    cancelled && h("p", {}, session.released ? "The rest was cancelled." : "It was interrupted."),
    error && h("p.error", {}, error),
    result?.versions.length > 0 && h("p", {}, `Learned meanwhile: ${result.versions.join(", ")}.`),
    log({ ...session, running: false }),
    saved.length > 0 &&
      h(
        "p.row",
        {},
        badges(session, true),
        h("span.grow"),
        h("a", { href: "#/versions" }, "Learn a new version →"),
      ),
  ];
}

function show() {
  const session = link.state?.session;
  if (!session) return;
  // In a session they are not links, as leaving the page would hold the robot.
  refill($("saved"), [session.saved, rows], () => badges(session).reverse());
  const ended = !link.robotInUse;
  refill($("ended"), ended && [session, rows], () => ended && summary(session));
}

link.on("state", (state) => {
  if (!state) return;
  $("ended").hidden = !state.session;
  const saved = String(state.session?.saved ?? "");
  if (saved !== asked) refresh();
  asked = saved;
  show();
});
follow("live", () => link.state.session && refresh());
