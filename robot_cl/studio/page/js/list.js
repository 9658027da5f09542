// The list of episodes, a page at a time.

import { call, newestOnly } from "./api.js";
import { $, fields, h, onSubmit, refill, setOptions } from "./dom.js";
import { follow } from "./follow.js";
import { counted, episodeAddress, modelLabelled, outcome, when } from "./words.js";

const PAGE = 50;
const filters = $("filters");
const search = newestOnly((query) => call("GET", `episodes?${new URLSearchParams(query)}`));
let offset = 0;
let selected;

export async function showList(id) {
  selected = id;
  markSelected();
  await refreshList();
}

export async function refreshList() {
  const { total, episodes, tasks, kinds } = await search({
    ...fields(filters),
    offset,
    limit: PAGE,
  });
  if (offset > 0 && offset >= total) return turnTo(0);
  setOptions(filters.elements.task, tasks, "All tasks");
  setOptions(filters.elements.kind, kinds, "All kinds");
  const none = tasks.length ? "No episode matches." : "No episodes yet. Record some under Live.";
  refill($("rows"), [episodes, none], () => (total ? episodes.map(row) : h("p.empty", {}, none)));
  const range = total > PAGE ? `${offset + 1}–${offset + episodes.length} of ` : "";
  $("count").textContent = range + counted(total, "episode");
  $("newer").disabled = offset === 0;
  $("older").disabled = offset + PAGE >= total;
  markSelected();
}

function row(episode) {
  const facts = [
    episode.version,
    counted(episode.steps, "step"),
    episode.parent && "branch",
    episode.held_out && "held out",
    episode.interrupted && "interrupted",
  ];
  const result = outcome(episode.outcome);
  const mark = modelLabelled(episode);
  const element = h(
    "a.episode-row",
    { href: episodeAddress(episode.id) },
    h(`span.outcome.${result}`, { title: result, role: "img", ariaLabel: result }),
    h("strong", {}, episode.task),
    h("time.muted", {}, when(episode.created)),
    h(
      "span.facts.muted",
      {},
      mark && [mark, " · "],
      h(episode.kind === "correction" ? "span.taught" : "span", {}, episode.kind),
      facts.filter(Boolean).map((fact) => ` · ${fact}`),
    ),
  );
  element.dataset.id = episode.id;
  return element;
}

function markSelected() {
  for (const each of $("rows").children) {
    each.ariaCurrent = selected && each.dataset.id === selected ? "true" : null;
  }
}

async function turnTo(first) {
  offset = first;
  await refreshList();
  $("rows").scrollTop = 0;
}

onSubmit(filters, () => {}).addEventListener("input", () => turnTo(0));
$("newer").onclick = () => turnTo(Math.max(offset - PAGE, 0));
$("older").onclick = () => turnTo(offset + PAGE);
follow("episodes", refreshList);
