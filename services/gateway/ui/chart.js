// Figures over time.

import { svg } from "./dom.js";

/** @typedef {{time: number, value: number}} Point */
/** @typedef {{points: Point[], filled?: boolean, tone?: string}} Series */
/** @typedef {{end: number, span: number, top: number}} Frame Its times are in milliseconds. */

const WIDTH = 300;
const HEIGHT = 100;
/** Milliseconds without a point, after which a line breaks rather than guess. */
export const GAP = 10000;

/** @param {number} share */
function y(share) {
  return (HEIGHT * (1 - Math.min(share, 1))).toFixed(1);
}

/**
 * @param {Series} series
 * @param {Frame} frame
 */
function draw({ points, filled, tone = "" }, { end, span, top }) {
  /** @type {(point: Point) => string} */
  const x = (point) => (WIDTH * (1 - (end - point.time) / span)).toFixed(1);
  /** @type {Point[][]} */
  const runs = [];
  points.forEach((point, index) => {
    if (index === 0 || point.time - points[index - 1].time > GAP) runs.push([]);
    runs[runs.length - 1].push(point);
  });
  // With `h0`, a single point is a dot.
  const lines = runs.map((run) => `M${run.map((p) => `${x(p)},${y(p.value / top)}`).join("L")}h0`);
  const areas = filled ? runs.map((run, at) => `${lines[at]}V${HEIGHT}H${x(run[0])}Z`) : [];
  return svg(
    "g",
    { class: tone },
    svg("path", { class: "area", d: areas.join("") }),
    svg("path", { class: "line", d: lines.join("") }),
  );
}

/**
 * @param {Series[]} series
 * @param {Frame} frame
 * @param {Record<string, number>} rules Level lines by their class, at shares of the height.
 */
export function chart(series, frame, rules = {}) {
  return svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    ...Object.entries(rules).map(([name, share]) =>
      svg("path", { class: `rule ${name}`, d: `M0,${y(share)}H${WIDTH}` }),
    ),
    ...series.map((each) => draw(each, frame)),
  );
}

/**
 * A round number above every value, or 1 if all are 0.
 * @param {Series[]} series
 */
export function ceiling(series) {
  const most = Math.max(0, ...series.flatMap(({ points }) => points.map(({ value }) => value)));
  if (most === 0) return 1;
  const power = 10 ** Math.floor(Math.log10(most));
  return power * ([2, 4, 6, 10].find((step) => step * power > most * 1.05) || 20);
}
