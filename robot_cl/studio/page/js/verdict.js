// What the gate saw of one version.

import { h } from "./dom.js";
import { episodeLink, percent } from "./words.js";

const KINDS = new Map([
  ["pass", "success"],
  ["refuse", "failure"],
  ["undecided", "teacher"],
]);

export const badge = (verdict) =>
  h(`span.badge.${KINDS.get(verdict) ?? ""}`, {}, verdict ?? "not gated");

export function score(evidence, value) {
  if (value === null || value === undefined) return "–";
  return evidence === "offline" ? `error ${value.toFixed(3)}` : percent(value);
}

export function verdict({ name, gate }) {
  const heading = h("div.row", {}, h("h2", {}, `The gate on ${name}`), badge(gate?.verdict));
  if (!gate) return [heading, h("p.muted", {}, "It was kept without a test.")];
  const table = (title, counted, findings, last = () => []) => {
    const headings = [
      title,
      "Evidence",
      counted,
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
  return [heading, h("table", {}, table("Task", "Episodes", gate.tasks ?? []), cases)];
}

function lost({ lost }) {
  const links = lost.map(({ episode, step }) =>
    episodeLink(episode, step, `${episode}, step ${step}`),
  );
  return links.length > 0 && h("div.lost", {}, h("span.muted", {}, "Lost:"), links);
}
