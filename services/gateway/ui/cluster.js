// The cluster's page: its totals, queue, workers, kinds, running jobs and events.

import { ask } from "./api.js";
import { badge, byId, fact, h, jobLink, note, show, table } from "./dom.js";
import { clock, count, duration, size } from "./format.js";
import { recall, showNodes } from "./nodes.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @template T
 * @param {string} id
 * @param {T[] | null} items
 * @param {string} empty What to say if there are none.
 * @param {string[]} columns
 * @param {(item: T) => Child[]} cells
 */
function panel(id, items, empty, columns, cells) {
  if (!items) show(id, note("No answer from the cluster."));
  else show(id, items.length ? table(columns, items.map(cells)) : note(empty));
}

/** @param {Overview} overview */
function showTotals({ status, counters }) {
  const finished = counters && counters.finished;
  const waits = counters && counters.waiting_seconds;
  /** @type {(value: number | null) => string} */
  const figure = (value) => (value === null ? "–" : count(value));
  show(
    "totals",
    fact(["Nodes", figure(status && status.nodes)]),
    fact(["Running", figure(status && status.running)]),
    fact(["Queued", figure(status && status.queued)]),
    fact(["Succeeded", figure(finished && finished.succeeded)]),
    fact(["Failed", figure(finished && finished.failed + finished.timed_out)]),
    fact(["Mean wait", waits && waits.count ? duration(waits.sum / waits.count) : "–"]),
  );
}

/** @param {QueuedKind} kind */
function queueCells({ kind, running, queued, waiting }) {
  const reasons = waiting.map((group) =>
    h("div", waiting.length > 1 ? `${count(group.jobs)}: ` : "", group.waiting),
  );
  return [h("b", kind), count(running), count(queued), h("div.remark", ...reasons)];
}

/** @param {Kind} kind */
function kindCells(kind) {
  const memory = h("span", size(kind.memory), h("small", ` ± ${size(kind.memory_spread)}`));
  const needs = [count(kind.cpus), memory, size(kind.disk), duration(kind.seconds)];
  return [h("b", kind.kind), count(kind.finished), ...needs];
}

/** @param {KindWorkers[] | null} workers */
function showWorkers(workers) {
  byId("warm").hidden = workers !== null && workers.length === 0;
  const columns = ["Kind", "~>Starting", ">Busy", ">Idle", "~>Nodes", ">Memory", ">Jobs"];
  panel("workers", workers, "", columns, (sum) => [
    h("b", sum.kind),
    ...[sum.starting, sum.busy, sum.idle, sum.nodes].map(count),
    size(sum.memory),
    count(sum.jobs),
  ]);
}

/** @param {Happening} event */
function remark(event) {
  const on = event.id && event.node ? `on ${event.node}` : "";
  const offer = event.cpus ? `${count(event.cpus)} CPUs, ${size(event.memory || 0)}` : "";
  const code = event.exit_code ? `exit code ${event.exit_code}` : "";
  const why = event.message || (event.reason || "").replace(/_/g, " ");
  const took = event.usage && event.node ? duration(event.usage.wall_seconds) : "";
  return [on, took, offer, code, event.resource, why].filter(Boolean).join(", ");
}

/** @param {Happening} event */
function eventCells(event) {
  return [
    h("time", clock(event.time)),
    badge(event.state || event.type),
    event.id ? jobLink(event.id) : h("b", event.node || ""),
    h("span.remark", remark(event)),
  ];
}

/** @param {Overview} overview */
function showPanels(overview) {
  showTotals(overview);
  showWorkers(overview.workers);
  const { queue, kinds, running, job_events: ofJobs, node_events: ofNodes } = overview;
  const reasons = ["Kind", ">Running", ">Queued", "Why they wait"];
  panel("queue", queue && queue.kinds, "No job waits or runs.", reasons, queueCells);
  const needs = ["Kind", ">Runs", ">CPUs", ">Memory", "~>Disk", ">Time"];
  panel("kinds", kinds, "Nothing has run yet.", needs, kindCells);
  const owned = (running || []).some((job) => job.owner);
  const facts = ["Job", ...(owned ? ["Owner"] : []), "Node", "~Command"];
  panel("running", running, "No job runs.", facts, (job) => [
    jobLink(job.id),
    ...(owned ? [job.owner || "default"] : []),
    job.node || "",
    h("code", job.command || ""),
  ]);
  const events = ofJobs && ofNodes && [...ofNodes, ...ofJobs].reverse();
  if (events) events.sort((a, b) => b.time.localeCompare(a.time));
  panel("events", events, "Nothing has happened yet.", ["Time", "Event", "Of", "~"], eventCells);
}

/** @type {Page} */
export const cluster = {
  id: "cluster",
  tab: "Cluster",
  every: 1000,
  open() {},
  async refresh(isCurrent) {
    /** @type {Overview} */
    const overview = await ask("ui/api/overview");
    await recall(overview.nodes || []);
    if (!isCurrent()) return undefined;
    showNodes(overview.nodes);
    showPanels(overview);
    return overview.status ? undefined : "no distributor";
  },
};
