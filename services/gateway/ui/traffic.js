// A service's rate, latency and errors, as figures and as charts.

import { ceiling, chart } from "./chart.js";
import { fact, h } from "./dom.js";
import { clock, count, duration, rate } from "./format.js";

/** @typedef {NonNullable<Service["traffic"]>} Traffic */
/** @typedef {import("./chart.js").Series} Series */

/** A gateway that has just started does not stretch a few points over a chart. */
const LEAST_SPAN = 30000;

/** @param {number | null} seconds */
function latency(seconds) {
  return seconds === null ? "–" : duration(seconds);
}

/** @param {Figures} figures */
function errors({ errors: failed, requests }) {
  if (failed === 0) return requests > 0 ? "0" : "–";
  const percent = (100 * failed) / requests;
  return h("span.bad", percent < 0.1 ? "<0.1%" : `${Number(percent.toPrecision(2))}%`);
}

/**
 * @param {Traffic} traffic
 * @param {(figures: Figures) => number | null} read
 */
function points(traffic, read) {
  return traffic.points.flatMap((figures) => {
    const value = read(figures);
    return value === null ? [] : [{ time: figures.time, value }];
  });
}

/**
 * @param {Traffic} traffic
 * @param {Series[]} series
 */
function frame({ whole, points: all }, series) {
  const span = Math.max(LEAST_SPAN, whole.time - all[0].time);
  return { end: whole.time, span, top: ceiling(series) };
}

/** @param {Traffic} traffic */
export function glance(traffic) {
  const { whole } = traffic;
  const series = [{ points: points(traffic, (f) => f.requests / f.seconds), filled: true }];
  return h(
    "div.glance",
    h("figure.busy", chart(series, frame(traffic, series))),
    h(
      "dl",
      fact(["Rate", rate(whole.requests / whole.seconds)]),
      fact(["Median", latency(whole.median)]),
      fact(["95th", latency(whole.p95)]),
      fact(["Errors", errors(whole)]),
    ),
  );
}

/**
 * @param {Traffic} traffic
 * @param {[string, import("./dom.js").Child][]} facts
 * @param {Series[]} series
 * @param {(value: number) => string} label
 */
function panel(traffic, facts, series, label) {
  const its = frame(traffic, series);
  const times = [its.end - its.span, its.end].map((time) => clock(new Date(time).toISOString()));
  return h(
    "figure.card.plot",
    h("dl", ...facts.map(fact)),
    h("small", label(its.top)),
    chart(series, its, { top: 1, middle: 0.5 }),
    h("figcaption", ...times.map((time) => h("time", time))),
  );
}

/** @param {Traffic} traffic */
export function charts(traffic) {
  const { whole } = traffic;
  const unit = traffic.points.some((f) => f.requests >= f.seconds) ? 1 : 60;
  /** @type {(value: number) => string} */
  const label = (value) => `${count(value)}/${unit === 1 ? "s" : "min"}`;
  /** @type {(of: "requests" | "errors", tone: string) => Series[]} */
  const rates = (of, tone) => [
    { points: points(traffic, (f) => (unit * f[of]) / f.seconds), filled: true, tone },
  ];
  /** @type {[string, import("./dom.js").Child][][]} */
  const [requests, latencies, failures] = [
    [["Rate", rate(whole.requests / whole.seconds)], ["Requests", count(whole.requests)]],
    [
      ["Median latency", h("span.busy", latency(whole.median))],
      ["95th percentile", h("span.second", latency(whole.p95))],
    ],
    [["Error rate", errors(whole)], ["Errors", count(whole.errors)]],
  ];
  const lines = [
    { points: points(traffic, (f) => f.p95), tone: "second" },
    { points: points(traffic, (f) => f.median), tone: "busy" },
  ];
  return [
    panel(traffic, requests, rates("requests", "busy"), label),
    panel(traffic, latencies, lines, duration),
    panel(traffic, failures, rates("errors", whole.errors > 0 ? "bad" : "plain"), label),
  ];
}
