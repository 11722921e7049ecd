// One job: its state, its attempts and its output.

import { badge, fact, h, note, show, table } from "./dom.js";
import { clock, duration, size } from "./format.js";

/** @param {Job} job */
function facts(job) {
  const usage = job.node ? job.usage : undefined;
  const { gpu_busy_seconds: busy, peak_gpu_memory: peak } = usage || {};
  /** @type {[string, string | number | null | undefined][]} */
  const all = [
    ["Kind", job.kind],
    ["Batch", job.batch],
    ["Owner", job.owner],
    ["Submitted", clock(job.submitted)],
    ["Node", job.node],
    ["Exit code", job.exit_code],
    ["Signal", job.signal],
    ["Time", usage && duration(usage.wall_seconds)],
    ["CPU time", usage && duration(usage.cpu_seconds)],
    ["Peak memory", usage && size(usage.peak_memory)],
    ["GPU time", busy === undefined ? "" : duration(busy)],
    ["Peak GPU memory", peak === undefined ? "" : size(peak)],
  ];
  const known = all.filter(([, value]) => value || value === 0);
  const rest = known.map(([name, value]) => fact([name, String(value)]));
  return h("dl", fact(["State", badge(job.state)]), ...rest);
}

/** @param {Job} job */
function attempts({ history = [], state }) {
  const rows = history.map(({ attempt, node, started, ended, requeued }) => [
    String(attempt),
    node,
    clock(started),
    clock(ended),
    requeued ? h("span", badge("requeued"), ` ${requeued.replace(/_/g, " ")}`) : badge(state),
  ]);
  const columns = ["Attempt", "Node", "Started", "Ended", "Outcome"];
  return rows.length ? [h("h3", "Attempts"), h("div.card", table(columns, rows))] : [];
}

/**
 * @param {string} name
 * @param {Output | null | undefined} output
 */
function written(name, output) {
  if (!output || output.bytes === 0) return [];
  const bytes = Uint8Array.from(atob(output.base64 || ""), (char) => char.charCodeAt(0));
  const text = output.text || new TextDecoder().decode(bytes);
  const extent = size(output.bytes) + (output.truncated ? "; plimsoll logs shows all" : "");
  return [h("h3", `${name} `, h("small", extent)), h(`pre.${name}`, text)];
}

/** @param {Job} job */
export function showJob(job) {
  const why = job.waiting || job.message;
  show(
    "job",
    facts(job),
    ...(why ? [note(why)] : []),
    ...(job.command ? [h("h3", "Command"), h("pre", job.command)] : []),
    ...attempts(job),
    ...written("stdout", job.stdout),
    ...written("stderr", job.stderr),
  );
}
