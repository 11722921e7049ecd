// The job in the address, over whichever page is open: its request, its outcome and its attempts.

import { ask, failure, path } from "./api.js";
import { badge, block, byId, fact, h, link, note, set, show, table } from "./dom.js";
import { clock, duration, pretty, sentence, size } from "./format.js";
import { clear, download, output } from "./outputs.js";
import { href, route, withJob } from "./route.js";

const POLL = 1000;
const sheet = /** @type {HTMLDialogElement} */ (byId("sheet"));

/** @type {{id: string, due: number, last?: Job}} The job on show. */
let open = { id: "", due: 0 };
let isActing = false;

/** @param {Job} job */
function facts(job) {
  const usage = job.usage && job.usage.wall_seconds > 0 ? job.usage : undefined;
  const { gpu_busy_seconds: busy, peak_gpu_memory: peak } = usage || {};
  /** @type {[string, Node | string | number | null | undefined][]} */
  const all = [
    ["State", badge(job.state)],
    job.service
      ? ["Service", link(href(`services/${job.service}`), job.service)]
      : ["Kind", job.kind],
    ["Version", job.version],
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
  const shown = known.map(([name, it]) => fact([name, it instanceof Node ? it : String(it)]));
  return h("dl.card", ...shown);
}

/** @param {[string, KeptInput]} entry */
function input([name, { value: text, bytes, start, whole }]) {
  const button = set(h("button.quiet", "Download"), { "data-input": name });
  const extent = h("small", `${size(bytes || 0)}${whole ? " " : ", not kept"}`);
  return h(
    "div",
    h("dt", name),
    text === undefined
      ? h("dd", ...(start ? [block("text", `${start}…`)] : []), extent, whole ? button : "")
      : h("dd", block("text", /^[[{]/.test(text) ? pretty(text) : text)),
  );
}

/** @param {Job} job */
function attempts({ history = [], state }) {
  const placed = history.some(({ node }) => node);
  const rows = history.map(({ attempt, node, started, ended, requeued }) => [
    String(attempt),
    ...(placed ? [node || ""] : []),
    clock(started),
    clock(ended),
    requeued ? h("span", badge("requeued"), ` ${requeued.replace(/_/g, " ")}`) : badge(state),
  ]);
  const columns = ["Attempt", ...(placed ? ["Node"] : []), "Started", "~Ended", "Outcome"];
  return rows.length ? [h("h3", "Attempts"), h("div.card", table(columns, rows))] : [];
}

/**
 * @param {string} name
 * @param {Output | null | undefined} it
 * @param {Caller} caller
 */
function written(name, it, caller) {
  if (!it || it.bytes === 0) return [];
  const bytes = Uint8Array.from(atob(it.base64 || ""), (char) => char.charCodeAt(0));
  const text = it.text || new TextDecoder().decode(bytes);
  const rest = caller.role === "key" ? ", shown in part" : "; plimsoll logs shows all";
  const extent = h("small", size(it.bytes) + (it.truncated ? rest : ""));
  return [h("h3", name, extent), block(name, text)];
}

/**
 * On request, since a gateway may free outputs that have been fetched.
 * @param {Job} job
 */
function offerResults({ id, results = [] }) {
  if (results.length === 0) return;
  const button = h("button", `Show ${results.join(", ")}`);
  button.onclick = async () => {
    const views = await Promise.all(results.map((name) => output(id, name, false)));
    if (open.id === id) byId("job-results").replaceChildren(...views);
  };
  byId("job-results").replaceChildren(h("h3", "Results"), button);
}

/**
 * @param {Job} job
 * @param {Caller} caller
 */
function showJob(job, caller) {
  const why = job.waiting || job.message;
  const inputs = Object.entries(job.inputs || {});
  byId("cancel").hidden = !job.may_cancel;
  byId("resubmit").hidden = !job.may_resubmit;
  show(
    "job-request",
    facts(job),
    ...(why ? [h(`p.notice.${job.waiting ? "warn" : "bad"}`, sentence(why))] : []),
    ...(inputs.length > 0 ? [h("h3", "Inputs"), h("dl.inputs.card", ...inputs.map(input))] : []),
  );
  offerResults(job);
  show(
    "job-rest",
    ...((job.results || []).includes("stdout") ? [] : written("stdout", job.stdout, caller)),
    ...written("stderr", job.stderr, caller),
    ...(job.command ? [h("h3", "Command"), block("text", job.command)] : []),
    ...attempts(job),
    ...(job.no_resubmit ? [note(`It cannot be resubmitted here: ${job.no_resubmit}.`)] : []),
  );
}

/**
 * Saves the gateway from reading a long output from its start each time.
 * @param {Job | undefined} job
 */
function resume(job) {
  if (!job || !job.stdout || !job.stderr) return "";
  return `?stdout=${job.stdout.from}&stderr=${job.stderr.from}`;
}

/** @param {string} id */
function change(id) {
  open = { id, due: 0 };
  for (const part of ["job-refusal", "job-request", "job-results", "job-rest"]) clear(byId(part));
  for (const button of ["cancel", "resubmit"]) byId(button).hidden = true;
  show("job-title", id);
  if (!id) sheet.close();
  else if (!sheet.open) sheet.showModal();
}

/** @param {Caller} caller */
export async function refreshJob(caller) {
  if (route().job !== open.id) change(route().job);
  const mine = open;
  const { id, last } = mine;
  if (!id || mine.due > Date.now() || (last && last.time)) return;
  mine.due = Infinity;
  try {
    /** @type {Job} */
    const job = await ask(path`ui/api/jobs/${id}` + resume(last));
    // Another attempt's output begins again.
    mine.last = last && last.attempt !== job.attempt && !job.time ? undefined : job;
    if (open === mine) showJob(job, caller);
  } catch (error) {
    if (open === mine) show("job-request", note(sentence(failure(error).message)));
  } finally {
    mine.due = Date.now() + POLL;
  }
}

/** @param {(id: string) => Promise<void>} action */
async function act(action) {
  if (isActing) return;
  const mine = open;
  isActing = true;
  show("job-refusal");
  try {
    await action(mine.id);
  } catch (error) {
    if (open === mine) show("job-refusal", h("p.notice.bad", sentence(failure(error).message)));
  } finally {
    isActing = false;
  }
}

byId("cancel").addEventListener("click", () =>
  act((id) => ask(path`ui/api/jobs/${id}/cancel`, "POST")),
);
byId("resubmit").addEventListener("click", () =>
  act(async (id) => {
    const again = await ask(path`ui/api/jobs/${id}/resubmit`, "POST");
    if (open.id === id) location.assign(withJob(again.id));
  }),
);
byId("job").addEventListener("click", ({ target }) => {
  const name = target instanceof HTMLElement && target.dataset.input;
  if (name) act((id) => download(path`ui/api/jobs/${id}/inputs/${name}`, name));
});
byId("close").addEventListener("click", () => sheet.close());
sheet.addEventListener("click", ({ target, offsetX }) => {
  if (target === sheet && offsetX < 0) sheet.close();
});
sheet.addEventListener("close", () => {
  if (!open.id || sheet.open) return;
  if (route().job === open.id) history.replaceState(null, "", withJob(""));
  change("");
});
