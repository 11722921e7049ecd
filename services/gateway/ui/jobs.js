// The search for jobs. Its filters and its page are in the address.

import { ask, failure } from "./api.js";
import { badge, byId, h, jobLink, link, note, show, table } from "./dom.js";
import { clock, duration, sentence } from "./format.js";
import { href, route } from "./route.js";

const FILTERS = ["state", "kind", "owner", "within", "since", "until"];
const MINUTE = 60000;
const form = /** @type {HTMLFormElement} */ (byId("search"));

/** @type {Caller} */
let caller;
/** Whether the rows on show are those of the address. */
let isShown = false;

/** @param {string} name */
function control(name) {
  return /** @type {HTMLInputElement} */ (form.elements.namedItem(name));
}

/**
 * Why a job waits, or how it went wrong.
 * @param {Job} job
 */
export function outcome({ state, waiting, message, exit_code: code, signal }) {
  if (waiting || message || state === "cancelled") return waiting || message || "";
  if (state === "timed_out") return "it ran past its timeout";
  return code ? `exit code ${code}` : signal ? `killed by signal ${signal}` : "";
}

/**
 * The address has times in UTC, so that it means the same to whoever gets it.
 * @param {string} text
 */
function utc(text) {
  return new Date(text).toJSON() || "";
}

/** @param {string} text */
function local(text) {
  const time = new Date(text);
  const shifted = new Date(time.getTime() - time.getTimezoneOffset() * MINUTE);
  return (shifted.toJSON() || "").slice(0, 16);
}

function search() {
  const query = Object.fromEntries(FILTERS.map((name) => [name, control(name).value.trim()]));
  const isRange = query.within === "range";
  query.since = isRange ? utc(query.since) : "";
  // The minute that is named counts.
  query.until = isRange ? utc(`${query.until}:59.999`) : "";
  location.assign(href("jobs", query));
}

/** @param {Job[]} found */
function rows(found) {
  const isOwn = caller.role === "key";
  /** @type {[string, (job: Job) => import("./dom.js").Child][]} */
  const all = [
    ["Job", (job) => jobLink(job.id)],
    ["State", (job) => badge(job.state)],
    [isOwn ? "~Service" : "~Kind", (job) => h("b", job.kind || "")],
    ["~Owner", (job) => job.owner || "default"],
    ["Submitted", (job) => h("time", clock(job.submitted))],
    ["~>Took", (job) => (job.usage ? duration(job.usage.wall_seconds) : "")],
    ["~Node", (job) => job.node || ""],
    ["~", (job) => h("span.remark", outcome(job))],
  ];
  const columns = all.filter(([heading]) => !isOwn || !["~Owner", "~Node"].includes(heading));
  const cells = found.map((job) => columns.map(([, cell]) => cell(job)));
  return table(columns.map(([heading]) => heading), cells);
}

/**
 * @param {{jobs: Job[], cursor: string | null}} page
 * @param {Record<string, string>} query
 */
function showPage({ jobs: found, cursor }, query) {
  const none = cursor ? "None so far. Older jobs may match." : "No job matches.";
  show("found", found.length > 0 ? rows(found) : note(none));
  /** @type {(text: string, at: string) => HTMLElement} */
  const turn = (text, at) => link(href("jobs", { ...query, cursor: at }), text);
  const turns = [query.cursor && turn("Newest", ""), cursor && turn("Older", cursor)];
  show("paging", ...turns.map((each) => each || ""));
}

async function suggestServices() {
  /** @type {{services: Service[]}} */
  const { services } = await ask("ui/api/services");
  show("service-names", ...services.map(({ name }) => new Option(name)));
}

/** @type {Page} */
export const jobs = {
  id: "jobs",
  tab: "Jobs",
  every: 3000,
  open(who) {
    const { query } = route();
    [caller, isShown] = [who, false];
    for (const name of FILTERS) {
      const value = query.get(name) || "";
      control(name).value = name === "since" || name === "until" ? local(value) : value;
    }
    if (query.has("since") || query.has("until")) control("within").value = "range";
    form.classList.toggle("ranged", control("within").value === "range");
    byId("by-owner").hidden = who.role === "key";
    show("jobs-title", who.role === "key" ? "Your jobs" : "Jobs");
    show("kind-label", who.role === "key" ? "Service" : "Service or kind");
    show("found", note("Searching…"));
    show("paging");
    suggestServices().catch(failure);
  },
  async refresh(isCurrent) {
    const query = Object.fromEntries(route().query);
    const { within, ...asked } = query;
    const minutes = Number(within);
    if (minutes > 0) asked.since = new Date(Date.now() - minutes * MINUTE).toJSON();
    try {
      const page = await ask(`ui/api/jobs?${new URLSearchParams(asked)}`);
      // Rows do not move away from under the pointer or the keyboard.
      const isHeld = isShown && byId("found").querySelector("a:hover, a:focus-visible");
      if (!isCurrent() || isHeld) return;
      showPage(page, query);
      isShown = true;
    } catch (error) {
      if (failure(error).status !== 400) throw error;
      if (!isCurrent()) return;
      showPage({ jobs: [], cursor: null }, query);
      show("found", note(sentence(failure(error).message)));
    }
  },
};

form.addEventListener("change", (event) => {
  // A time changes with each digit that is typed, so it waits for the button.
  if (Object(event.target).type !== "datetime-local") search();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  search();
});
