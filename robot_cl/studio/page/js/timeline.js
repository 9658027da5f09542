// Who acted, how unsure the policy was and the progress that a critic saw, under the slider that
// scrubs the episode.

import { fill, h, styled, svg } from "./dom.js";
import { chart, legend } from "./plots.js";
import { percent } from "./words.js";

const ANSWERS = new Map([
  [1, "accepted"],
  [-1, "rejected"],
]);

export function timeline({ spans, reviews }, { branches, judgement, progress }, player) {
  const slider = h("input", { type: "range", min: 0, max: player.last, ariaLabel: "Step" });
  slider.oninput = () => player.seek(slider.valueAsNumber);
  const now = h("span.grow");
  player.onStep((step) => {
    slider.value = step;
    const review = reviews.findLast((each) => each.step <= step);
    fill(now, acted(spans.findLast((span) => span.step <= step)), review && reviewed(review));
  });
  const mark = (kind, step, top, title) =>
    styled(h(`span.mark.${kind}`, { title }), { left: place(player.share(step)), top });
  const marks = reviews
    .filter((review) => review.asked || review.feedback)
    .map((review) => {
      const kind = `${ANSWERS.get(review.feedback) ?? ""}.${review.asked ? "asked" : ""}`;
      return mark(kind, review.step, place(1 - review.uncertainty));
    });
  const keys = ["policy", "teacher", "hold"];
  if (reviews.length) keys.push("uncertainty", "asked", "accepted", "rejected");
  if (branches.length) keys.push("branch");
  return [
    h(
      "div.timeline.cursor",
      {},
      judgement && progressCurve(judgement.critic, progress, player),
      reviews.length > 0 && h("div.doubts", {}, uncertainty(reviews, player.last), marks),
      h(
        "div.actors",
        {},
        actors(spans, player.last),
        branches.map((b) => mark("branch", b.parent.step, "50%")),
      ),
      slider,
    ),
    h("div.row.muted.under", {}, now, legend(keys)),
  ];
}

const place = (share) => `${100 * share}%`;

/** A step's stretch is centred on it, or the last one would have no width. */
function actors(spans, last) {
  const paths = { policy: "", teacher: "", hold: "" };
  spans.forEach(({ step, actor }, index) => {
    const [from, to] = [step - 0.5, (spans[index + 1]?.step ?? last + 2) - 0.5];
    paths[actor] += `M${from} 0H${to}V1H${from}Z`;
  });
  return chart(
    last,
    Object.entries(paths).map(([actor, d]) => svg("path", { class: actor, d })),
  );
}

/** Each review's value holds until the next. */
function uncertainty(reviews, last) {
  const stairs = reviews
    .map((review) => `H${review.step - 0.5}V${1 - review.uncertainty}`)
    .join("");
  return chart(
    last,
    svg("path", { class: "uncertainty", d: `M${reviews[0].step - 0.5} 1${stairs}H${last + 1}V1` }),
  );
}

/** The values are evenly spaced over the episode. The scale is 0 to 1, and lower if they are. */
function progressCurve(critic, values, player) {
  const points = values.length > 1 ? values : [values[0], values[0]];
  const gaps = points.length - 1;
  const low = Math.min(0, ...points);
  const y = (value) => ((1 - value) / (1 - low)).toFixed(4);
  const line = points.map((value, index) => `${index} ${y(value)}`).join("L");
  const now = h("data");
  player.onStep((step) => {
    const at = player.share(step) * gaps;
    const before = Math.min(Math.floor(at), gaps - 1);
    const [from, to] = points.slice(before);
    now.textContent = percent(from + (at - before) * (to - from));
  });
  return h(
    "figure.progress",
    {},
    h("figcaption.muted", {}, `Progress, as the critic ${critic} saw it: `, now),
    chart(
      gaps,
      svg("path", { class: "bounds", d: `M0 ${y(1)}H${gaps}M0 ${y(0)}H${gaps}` }),
      svg("path", { class: "curve", d: `M${line}` }),
    ),
  );
}

function acted({ actor, hold }) {
  if (actor !== "hold") return `The ${actor} acted`;
  return hold === "none" ? "The robot held" : `The robot held: ${hold.replaceAll("_", " ")}`;
}

function reviewed({ uncertainty, asked, feedback, task }) {
  const facts = [`uncertainty ${percent(uncertainty)}`, asked && "asked", ANSWERS.get(feedback)];
  return [...facts, task && `right for ${task}`].filter(Boolean).map((fact) => ` · ${fact}`);
}
