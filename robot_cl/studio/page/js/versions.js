// The versions, newest first: their lineage, their success on each task, and the gate's verdict.

import { call, newestOnly } from "./api.js";
import { $, fill, h, styled, svg } from "./dom.js";
import { fillLearnForm } from "./learn.js";
import { link } from "./link.js";
import { badge, score, verdict } from "./verdict.js";
import { when } from "./words.js";

const [ROW_PX, LANE_PX] = [52, 14];
const load = newestOnly(call);
let selected;

export async function showVersions(name) {
  selected = name;
  await Promise.all([update("GET", "versions"), fillLearnForm()]);
}

async function update(...request) {
  const { current, versions } = await load(...request);
  const newestFirst = versions.toReversed();
  const chosen = versions.find(({ name }) => name === selected) ?? newestFirst[0];
  $("rollback").hidden = versions.length < 2;
  $("verdict").hidden = !chosen;
  if (!chosen) return fill($("matrix"), h("p.empty", {}, "No versions yet. Learn one above."));
  const tasks = [...new Set(versions.flatMap((version) => version.tasks))];
  const headings = ["Version", "Gate", ...tasks].map((text) =>
    h("th", { scope: "col", title: text }, text),
  );
  const rows = newestFirst.map((version) =>
    row(version, tasks, versions, current, version === chosen),
  );
  const table = h(
    "table",
    {},
    h("thead", {}, h("tr", {}, headings, h("td"))),
    h("tbody", {}, rows),
  );
  fill($("matrix"), lineage(newestFirst, current), table);
  fill($("verdict"), verdict(chosen));
}

function row(version, tasks, versions, current, isChosen) {
  const { name, parent, method, created, gate } = version;
  const about = [parent && `from ${parent}`, method, when(created)].filter(Boolean).join(" · ");
  const title = h("a", { href: `#/versions/${encodeURIComponent(name)}` }, name);
  const promote = h(
    "button",
    { onclick: () => update("POST", "promote", { version: name }) },
    "Promote",
  );
  return h(
    isChosen ? "tr.chosen" : "tr",
    {},
    h("th", { scope: "row" }, title, h("small.muted", {}, about)),
    h("td", {}, badge(gate?.verdict)),
    tasks.map((task) => h("td.cell", {}, cell(measured(version, task, versions)))),
    h("td.end", {}, name === current ? h("span.badge.policy", {}, "current") : promote),
  );
}

/** Takes a version's own gate, or else one in which a later version was compared with it. */
function measured({ name, gate }, task, versions) {
  const finding = (record) => record?.tasks?.find((each) => each.task === task);
  if (finding(gate)) return { ...finding(gate), value: finding(gate).candidate };
  const later = versions.findLast(
    (other) => other.gate?.compared_with === name && finding(other.gate),
  );
  return later && { ...finding(later.gate), value: finding(later.gate).current };
}

function cell(found) {
  if (!found || found.value === null) return h("span.muted", {}, "–");
  const { evidence, value, episodes } = found;
  const element = h(
    "span.score",
    { title: `${evidence}, ${episodes} episodes` },
    score(evidence, value),
  );
  return evidence === "rollouts" ? styled(element, { "--share": value }) : element;
}

/** Draws each version beside its row, in the first lane that is free as far down as its parent. */
function lineage(versions, current) {
  const rowOf = (name) => versions.findIndex((version) => version.name === name);
  const awaited = [];
  const places = versions.map(({ name, parent }, index) => {
    let lane = awaited.indexOf(name);
    awaited.forEach((each, other) => each === name && (awaited[other] = null));
    if (lane < 0) lane = awaited.includes(null) ? awaited.indexOf(null) : awaited.length;
    awaited[lane] = rowOf(parent) > index ? parent : null;
    return { x: (lane + 0.5) * LANE_PX, y: (index + 0.5) * ROW_PX };
  });
  const edges = versions.map(({ parent }, index) => {
    const [from, to] = [places[index], places[rowOf(parent)]];
    return (
      to &&
      svg("path", { d: `M${from.x} ${from.y}V${to.y - 20}Q${from.x} ${to.y} ${to.x} ${to.y}` })
    );
  });
  const dots = places.map(({ x, y }, index) =>
    svg("circle", {
      cx: x,
      cy: y,
      r: 4.5,
      class: versions[index].name === current ? "current" : "",
    }),
  );
  return svg(
    "svg",
    { width: awaited.length * LANE_PX, height: versions.length * ROW_PX },
    edges,
    dots,
  );
}

$("rollback").onclick = () => update("POST", "rollback", {});
for (const kind of ["learning", "sitting"]) {
  link.onEnd(kind, () => $("versions").hidden || update("GET", "versions"));
}
