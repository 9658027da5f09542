// The versions, newest first: their lineage, their success on each task, and the gate's verdict.

import { call, newestOnly } from "./api.js";
import { settling } from "./clicks.js";
import { $, h, refill, styled } from "./dom.js";
import { follow } from "./follow.js";
import { fillLearnForm } from "./learn.js";
import { lineage } from "./lineage.js";
import { badge, score, verdict, withdrawnBadge } from "./verdict.js";
import { when } from "./words.js";

const load = newestOnly(() => call("GET", "versions"));
let selected;
let revealed;

export async function showVersions(name) {
  [selected, revealed] = [name, !name];
  await Promise.all([refresh(), fillLearnForm()]);
}

async function refresh() {
  const { current, previous, versions } = await load();
  const chosen = versions.find(({ name }) => name === selected) ?? versions.at(-1);
  const rollBack = () => switcher("rollback", previous, current, `Roll back to ${previous}`);
  refill($("rollback"), [previous, current], () => previous && rollBack());
  refill($("matrix"), [versions, current, chosen?.name], () => matrix(versions, current, chosen));
  refill($("verdict"), [chosen], () => chosen && verdict(chosen));
  $("verdict").hidden = !chosen;
  if (!revealed) $("verdict").scrollIntoView({ block: "nearest" });
  revealed = true;
}

/** The server refuses it unless `expected`, which the page shows as current, still is. */
function switcher(verb, version, expected, label) {
  const onclick = () => call("POST", verb, { version, expected }).finally(() => void refresh());
  return settling(h("button", { onclick }, label));
}

function matrix(versions, current, chosen) {
  if (!chosen) return h("p.empty", {}, "No versions yet. Learn one above.");
  const newestFirst = versions.toReversed();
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
  return [lineage(newestFirst, current), table];
}

function row(version, tasks, versions, current, isChosen) {
  const { name, parent, method, created, gate } = version;
  const about = [parent && `from ${parent}`, method, when(created)].filter(Boolean).join(" · ");
  const title = h("a", { href: `#/versions/${encodeURIComponent(name)}` }, name);
  const promote = () => switcher("promote", name, current, "Promote");
  return h(
    isChosen ? "tr.chosen" : "tr",
    {},
    h("th", { scope: "row" }, title, h("small.muted", {}, about)),
    h("td", {}, badge(gate?.verdict), withdrawnBadge(version)),
    tasks.map((task) => h("td.cell", {}, cell(measured(version, task, versions)))),
    h("td.end", {}, name === current ? h("span.badge.policy", {}, "current") : promote()),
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

follow("versions", refresh);
