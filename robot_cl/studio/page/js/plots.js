// A plot for each joint and action: what was measured, proposed and executed.

import { fill, h, svg } from "./dom.js";

const LINES = ["measured", "proposed", "executed"];
const MARGIN = 0.08;

/** Stretches to its box. x is in steps, and y runs from 0 at the top to 1. */
export const chart = (last, ...shapes) =>
  svg("svg", { viewBox: `0 0 ${Math.max(last, 1)} 1`, preserveAspectRatio: "none" }, shapes);

export const legend = (keys) =>
  h(
    "span.legend",
    {},
    keys.map((key) => h("span", {}, h(`i.${key}`), key)),
  );

export function plots(episode, player) {
  const drawn = LINES.filter((kind) => episode.plots.some(({ lines }) => kind in lines));
  const title = episode.has_actions ? "Joints and actions" : "Joints";
  return (
    drawn.length > 0 &&
    h(
      "section.card",
      {},
      h("div.row", {}, h("h2.grow", {}, title), legend(drawn)),
      h(
        "div.plots",
        {},
        episode.plots.map((each, index) => plot(each, index, episode.sampled, player)),
      ),
    )
  );
}

function plot({ name, unit, lines }, index, steps, player) {
  const known = Object.values(lines)
    .flat()
    .filter((value) => value !== null);
  const [low, high] = [Math.min(...known), Math.max(...known)];
  const y = (value) =>
    high > low ? MARGIN + ((1 - 2 * MARGIN) * (high - value)) / (high - low) : 0.5;
  const kinds = LINES.filter((kind) => kind in lines);
  const paths = kinds.map((kind) => svg("path", { class: kind, d: path(steps, lines[kind], y) }));
  const area = h(
    "div.plot.cursor",
    { title: `${number(low)} to ${number(high)} ${unit}` },
    chart(player.last, paths),
  );
  area.onpointerdown = area.onpointermove = (event) => {
    if (event.buttons !== 1) return;
    const { left, width } = area.getBoundingClientRect();
    area.setPointerCapture(event.pointerId);
    player.seek(Math.round(((event.clientX - left) / width) * player.last));
  };
  const values = h("span.values");
  player.onFrame((frame) => {
    fill(
      values,
      kinds.map((kind) => h(`span.${kind}`, {}, number(frame.values[index][kind]))),
    );
  });
  return h(
    "figure",
    {},
    h("figcaption", {}, h("span.grow", {}, name, h("span.muted", {}, ` ${unit}`)), values),
    area,
  );
}

/** Leaves a gap wherever there is no value. */
function path(steps, values, y) {
  const segment = (value, index) => {
    const command = index > 0 && values[index - 1] !== null ? "L" : "M";
    return value === null ? "" : `${command}${steps[index]} ${y(value).toFixed(4)}h0`;
  };
  return values.map(segment).join("");
}

const number = (value) => (value === null ? "–" : value.toFixed(Math.abs(value) < 100 ? 2 : 0));
