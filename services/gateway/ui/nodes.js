// Each node's load. Its past comes from the gateway, and each poll adds to that.

import { ask } from "./api.js";
import { GAP, chart } from "./chart.js";
import { badge, h, note, show, table } from "./dom.js";
import { count, duration, size } from "./format.js";

/** @typedef {"cpus" | "memory" | "disk"} Resource */
/** @typedef {Record<Resource | "time", number>} Sample */

/** The charts widen from the first span to the second, in milliseconds. */
const SPANS = [30000, 600000];
/** More cards would be slow to draw, and nobody reads them. Nodes in trouble come first. */
const CARDS = 48;
/** @type {Resource[]} */
const RESOURCES = ["cpus", "memory", "disk"];
const NAMES = { cpus: "CPU", memory: "Memory", disk: "Disk" };

/** @type {Map<string, Sample[]>} */
let history = new Map();

/** @param {Capacity} capacity */
function share({ used, total }) {
  return total > 0 ? used / total : 0;
}

/**
 * @param {Member} node
 * @param {Resource} resource
 * @param {number} span
 */
function gauge(node, resource, span) {
  const { used, total } = node[resource];
  const [text, marks] = resource === "cpus" ? [count, undefined] : [size, node.watermarks];
  const samples = history.get(node.name) || [];
  const points = samples.map((sample) => ({ time: sample.time, value: sample[resource] }));
  const frame = { end: points[points.length - 1].time, span, top: 1 };
  const now = share(node[resource]);
  const [figure, unit] = text(used).split(" ");
  const amount = unit && !text(total).endsWith(` ${unit}`) ? text(used) : figure;
  const level = !marks || now < marks.mark ? "busy" : now < marks.overload ? "warn" : "bad";
  return h(
    `figure.${level}`,
    h("figcaption", NAMES[resource], h("b", `${Math.round(now * 100)}%`)),
    chart([{ points, filled: true }], frame, marks),
    h("small", `${amount} of ${text(total)}`),
  );
}

/** @param {Member} node */
function workers({ workers: its }) {
  if (!its || its.starting + its.busy + its.idle === 0) return [];
  const parts = [
    its.starting && `${count(its.starting)} starting`,
    its.busy && `${count(its.busy)} busy`,
    its.idle && `${count(its.idle)} idle in ${size(its.idle_memory)}`,
  ];
  return [h("small.workers", `Workers: ${parts.filter(Boolean).join(", ")}`)];
}

/** @param {Member} node */
function counted({ resources = {}, reserved = [] }) {
  const held = Object.entries(resources).map(([name, it]) => `${name} ${it.used} of ${it.total}`);
  const lines = [
    held.length > 0 ? `Held: ${held.join(", ")}` : "",
    reserved.length > 0 ? `Reserved for: ${reserved.join(", ")}` : "",
  ];
  return lines.filter(Boolean).map((line) => h("small.counted", line));
}

/** @param {Member} node */
function gpus({ gpus: all = [] }) {
  const rows = all.map(({ unit, model, memory, busy }) => [
    h("b", unit),
    h("span", model),
    `${Math.round(busy * 100)}%`,
    `${size(memory.used)} of ${size(memory.total)}`,
  ]);
  return rows.length > 0 ? [h("div.gpus", table(["GPU", "Model", ">Busy", ">Memory"], rows))] : [];
}

/**
 * @param {Member} node
 * @param {number} span
 */
function card(node, span) {
  const labels = Object.entries(node.labels).map(([name, value]) => `${name}=${value}`);
  const jobs = `${count(node.jobs)} ${node.jobs === 1 ? "job" : "jobs"}`;
  return h(
    "article.card",
    h("div.title", h("h3", node.name), badge(node.state), h("small", labels.join(" ")), jobs),
    h("div.gauges", ...RESOURCES.map((resource) => gauge(node, resource, span))),
    ...workers(node),
    ...counted(node),
    ...gpus(node),
  );
}

/** @param {Member[]} nodes */
function shown(nodes) {
  /** @type {(node: Member) => number} */
  const sortsLast = (node) => Number(nodes.length > CARDS && node.state === "ready");
  nodes.sort(
    (a, b) => sortsLast(a) - sortsLast(b) || a.name.localeCompare(b.name, "en", { numeric: true }),
  );
  return nodes.slice(0, CARDS);
}

/**
 * Fetches the past of the nodes that this page has not been following.
 * @param {Member[]} nodes
 */
export async function recall(nodes) {
  const unseen = shown(nodes).filter(({ name }) => {
    const [last] = (history.get(name) || []).slice(-1);
    return !last || Date.now() - last.time > GAP;
  });
  if (unseen.length === 0) return;
  const query = new URLSearchParams(unseen.map(({ name }) => ["node", name]));
  /** @type {{now: number, nodes: Record<string, Sample[]>}} */
  const past = await ask(`ui/api/history?${query}`);
  const skew = Date.now() - past.now;
  for (const [name, samples] of Object.entries(past.nodes)) {
    history.set(name, samples.map((sample) => ({ ...sample, time: sample.time + skew })));
  }
}

/** @param {Member[] | null} nodes */
export function showNodes(nodes) {
  if (!nodes) return show("nodes", note("The monitor does not answer."));
  const time = Date.now();
  const [kept, chosen] = [history, shown(nodes)];
  history = new Map();
  let span = SPANS[0];
  for (const { name, cpus, memory, disk } of chosen) {
    const samples = (kept.get(name) || []).filter((sample) => time - sample.time <= SPANS[1]);
    samples.push({ time, cpus: share(cpus), memory: share(memory), disk: share(disk) });
    history.set(name, samples);
    span = Math.max(span, time - samples[0].time);
  }
  const keys = ["mark", "pause", "overload"].map((name) => h(`span.key.${name}`, name));
  show("span", `last ${duration(span / 1000)}`, ...keys);

  const cards = chosen.map((node) => card(node, span));
  if (nodes.length > CARDS) cards.push(note(`And ${count(nodes.length - CARDS)} more.`));
  if (nodes.length === 0) cards.push(note("No nodes. Run plimsoll agent on a machine to add one."));
  return show("nodes", ...cards);
}
