// What the gate saw of one version.

import { h } from "./dom.js";
import { counted, episodeLink, percent } from "./words.js";

const MAX_LINKS = 12;
const KINDS = new Map([
  ["pass", "success"],
  ["refuse", "failure"],
  ["undecided", "teacher"],
  ["untested", "teacher"],
]);

export const badge = (verdict) =>
  h(`span.badge.${KINDS.get(verdict) ?? ""}`, {}, verdict ?? "not gated");

export const withdrawnBadge = ({ withdrawn }) =>
  withdrawn.length > 0 &&
  h("span.badge.failure", { title: learnedFrom(withdrawn) }, `${withdrawn.length} withdrawn`);

const learnedFrom = (ids) =>
  `It learned from ${counted(ids.length, "episode")} since retired, labelled failed or left behind by a new goal.`;

export function score(evidence, value) {
  if (value === null || value === undefined) return "–";
  return evidence === "offline" ? `error ${value.toFixed(3)}` : percent(value);
}

export function verdict({ name, gate, withdrawn }) {
  const links = withdrawn.slice(0, MAX_LINKS).map((id) => episodeLink(id));
  const heading = [
    h("div.row", {}, h("h2", {}, `The gate on ${name}`), badge(gate?.verdict)),
    links.length > 0 && h("p.row", {}, h("span.warning", {}, learnedFrom(withdrawn)), links),
  ];
  if (!gate) return [heading, h("p.muted", {}, "It was kept without a test.")];
  const table = (title, unit, findings, last) => {
    const headings = [
      title,
      "Evidence",
      unit,
      name,
      gate.compared_with ?? "Current",
      "Verdict",
      "",
    ];
    const row = (each) => [
      each.task,
      each.evidence,
      each.episodes ?? each.cases,
      score(each.evidence, each.candidate),
      score(each.evidence, each.current),
      badge(each.verdict),
      last(each),
    ];
    return [
      h(
        "tr",
        {},
        headings.map((text) => h("th", { scope: "col" }, text)),
      ),
      findings.map((each) =>
        h(
          "tr",
          {},
          row(each).map((content) => h("td", {}, content)),
        ),
      ),
    ];
  };
  const cases = gate.cases?.length > 0 && table("Replayed takeovers", "Cases", gate.cases, lost);
  return [heading, h("table", {}, table("Task", "Episodes", gate.tasks ?? [], best), cases)];
}

/** The earlier, better version that a task was also held to, if there was one. */
const best = ({ best, best_version }) =>
  best_version && `Also held to ${best_version}'s ${percent(best)}`;

function lost({ lost }) {
  const links = lost.map(({ episode, step }) =>
    episodeLink(episode, step, `${episode}, step ${step}`),
  );
  return links.length > 0 && h("div.lost", {}, h("span.muted", {}, "Lost:"), links);
}
