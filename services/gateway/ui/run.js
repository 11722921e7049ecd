// A service's form: starts a job, follows it, and shows how it ended.

import { ask, failure, path, send, token, unanswered } from "./api.js";
import { badge, block, byId, h, jobLink, show } from "./dom.js";
import { field } from "./fields.js";
import { sentence } from "./format.js";
import { clear, output } from "./outputs.js";
import { curl, request } from "./request.js";

/** The pause between looks at a job grows from the first to the second, in milliseconds. */
const PAUSES = [50, 1000];
/** @type {Record<string, string>} The standard's statuses in our words. */
const STATES = { accepted: "queued", successful: "succeeded", dismissed: "cancelled" };
const SOME_FILE = new File([], "FILE");
const progress = /** @type {HTMLProgressElement} */ (byId("progress"));

/** @typedef {{upload: AbortController, job?: string}} Run */

/** @type {Process} */
let service;
/** @type {import("./fields.js").Field[]} */
let fields = [];
/** @type {Caller} */
let caller;
/** @type {Run | undefined} The one under way. */
let current;

/** @returns {import("./request.js").Inputs} */
function inputs() {
  return fields.flatMap(({ name, read }) => {
    const value = read();
    return value ? [[name, value]] : [];
  });
}

function showCurl() {
  // A file that is yet to be picked still gives the line its shape.
  const missing = fields.filter((it) => it.element.matches("[type=file][aria-required=true]"));
  /** @type {import("./request.js").Inputs} */
  const files = missing.filter((it) => !it.read()).map(({ name }) => [name, { file: SOME_FILE }]);
  const secret = caller.role === "key" ? "KEY" : token() ? "TOKEN" : "";
  show("curl", curl(service.id, [...files, ...inputs()], secret));
  show("copy", "Copy");
}

/** @param {Run | undefined} run */
function setCurrent(run) {
  current = run;
  if (!run && document.activeElement === byId("stop")) byId("start").focus();
  byId("start").setAttribute("aria-disabled", String(Boolean(run)));
  byId("stop").hidden = !run;
  progress.hidden = !run;
  progress.removeAttribute("value");
}

/**
 * Makes the form. A new version of the same service leaves a run, and the fields that it can.
 * @param {Process} described
 * @param {Caller} who
 */
export function offer(described, who) {
  const old = service && service.id === described.id ? service.inputs : undefined;
  if (!old) {
    setCurrent(undefined);
    show("run-state");
    clear(byId("result"));
  }
  fields = Object.entries(described.inputs)
    .sort(([, a], [, b]) => b.minOccurs - a.minOccurs)
    .map(([name, input]) => {
      const isSame = old && JSON.stringify(old[name]) === JSON.stringify(input);
      return (isSame && fields.find((it) => it.name === name)) || field([name, input]);
    });
  service = described;
  caller = who;
  byId("fields").replaceChildren(...fields.map(({ row }) => row));
  if (fields.length === 0) show("fields", h("p.plain", "It takes no inputs."));
  showCurl();
}

/** @param {string} status */
function isOpen(status) {
  return status === "accepted" || status === "running";
}

/** @param {Status} status */
function showStatus({ jobID, status, message, progress: percent }) {
  const remark = h("span.plain", (isOpen(status) && message) || "");
  show("run-state", badge(STATES[status] || status), jobLink(jobID), remark);
  if (percent !== undefined) progress.value = percent;
  return isOpen(status);
}

/** @param {Problem} problem */
function showProblem({ detail, input, stderr }) {
  const named = fields.find(({ name }) => name === input);
  if (named) {
    named.refuse(sentence(detail));
    named.element.focus();
  } else {
    const why = h("p.notice.bad", sentence(detail));
    byId("result").replaceChildren(why, ...(stderr ? [block("stderr", stderr)] : []));
  }
}

/**
 * Outlasts a gateway or a cluster that is away for a while.
 * @param {Run} run
 * @param {Status} first
 */
async function follow(run, first) {
  let status = first;
  let pause = PAUSES[0];
  while (current === run && showStatus(status)) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    pause = Math.min(pause * 1.5, PAUSES[1]);
    try {
      status = await ask(path`jobs/${first.jobID}`);
    } catch (error) {
      if (![0, 502, 503, 504].includes(failure(error).status)) throw error;
      status = { ...status, message: failure(error).message };
    }
  }
  return status;
}

/** @param {Run} run */
async function execute(run) {
  const { id, outputs, returns } = service;
  const init = { ...request(inputs()), signal: run.upload.signal };
  show("run-state", h("span.plain", "Sending…"));
  const response = await send(path`processes/${id}/execution`, init);
  /** @type {Status} */
  const accepted = await response.json().catch(unanswered);
  run.job = accepted.jobID;
  const { status, jobID } = await follow(run, accepted);
  if (current !== run || status === "dismissed") return;
  // The problem document of a failed job says why.
  if (status !== "successful") await ask(path`jobs/${jobID}/results`);
  const names = returns || Object.keys(outputs);
  const views = await Promise.all(names.map((name) => output(jobID, name, names.length > 1)));
  if (current === run) byId("result").replaceChildren(...views);
}

/**
 * DELETE would remove the results of a job that has just finished, so it is the last resort.
 * @param {string} job
 */
async function cancel(job) {
  if (caller.role !== "anyone") return ask(path`ui/api/jobs/${job}/cancel`, "POST");
  const { status } = await ask(path`jobs/${job}`);
  return isOpen(status) && ask(path`jobs/${job}`, "DELETE");
}

/** @param {Run} run */
async function start(run) {
  setCurrent(run);
  clear(byId("result"));
  fields.forEach(({ refuse }) => refuse(""));
  try {
    await execute(run);
  } catch (error) {
    const { problem } = failure(error);
    if (current === run && !run.job) show("run-state");
    if (current === run && !run.upload.signal.aborted) showProblem(problem);
  } finally {
    if (current === run) setCurrent(undefined);
  }
}

byId("run").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!current) start({ upload: new AbortController() });
});
byId("stop").addEventListener("click", () => {
  if (current && current.job) cancel(current.job).catch((e) => showProblem(failure(e).problem));
  else if (current) current.upload.abort();
});
byId("run").addEventListener("input", showCurl);
byId("run").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("start").click();
});
byId("copy").addEventListener("click", () => {
  const selection = getSelection();
  if (selection) selection.selectAllChildren(byId("curl"));
  // Over plain HTTP there is no `navigator.clipboard`.
  if (document.execCommand("copy")) show("copy", "Copied");
});
