// The tree of versions, drawn beside their rows.

import { svg } from "./dom.js";

const [ROW_PX, LANE_PX] = [52, 14];

/** Draws each version beside its row, in the first lane that is free as far down as its parent. */
export function lineage(versions, current) {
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
