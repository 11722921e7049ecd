// One service's page: its traffic, failures, versions and workers, beside its form.

import { ask, failure, path } from "./api.js";
import { badge, byId, h, jobLink, link, note, show, table } from "./dom.js";
import { clock, count, duration, sentence, size } from "./format.js";
import { outcome } from "./jobs.js";
import { href, route } from "./route.js";
import { offer } from "./run.js";
import { traits } from "./services.js";
import { charts } from "./traffic.js";

const FAILURES = 5;

/** The service and version that the form was made for. */
let offered = "";
let searching = false;

/** @param {boolean} known */
function showParts(known) {
  for (const id of ["traffic", "try", "about"]) byId(id).hidden = !known;
}

/**
 * @param {string} name
 * @param {Service | undefined} service
 * @param {string} remark
 */
function showTitle(name, service, remark) {
  const crumbs = h("h2.page", link(href("services"), "Services"), h("span.plain", "/"), name);
  const title = h("div.title", crumbs, ...(service ? traits(service) : []));
  show("service-title", title, h("p.plain", remark));
}

/** @param {Service} service */
function versions({ versions: all = [], live, version }) {
  if (live === null) return note(`Version ${version}, from the gateway's file.`);
  const signed = all.some(({ by }) => by);
  const rows = all.map(({ number, label, deployed, by }) => [
    h("span", h("b", String(number)), label ? h("small", ` (${label})`) : ""),
    h("time", clock(deployed)),
    ...(signed ? [by || ""] : []),
    number === live ? badge("live") : "",
  ]);
  return table(["Version", "Deployed", ...(signed ? ["By"] : []), ">"], rows.reverse());
}

/** @param {Service} service */
function workers({ workers: all }) {
  if (!all) return note("No answer from the cluster.");
  if (all.length === 0) return note("None runs. The next request starts one.");
  const rows = all.map((worker) => [
    h("b", worker.node),
    badge(worker.state),
    size(worker.memory),
    count(worker.jobs),
    duration(worker.seconds),
  ]);
  return table(["Node", "State", ">Memory", ">Jobs", "~>Age"], rows);
}

/**
 * A search can be slow, so nothing waits for it.
 * @param {string} kind
 */
async function showFailures(kind) {
  if (searching) return;
  searching = true;
  let found;
  try {
    const pages = ["failed", "timed_out"].map((state) =>
      ask(`ui/api/jobs?${new URLSearchParams({ kind, state, limit: String(FAILURES) })}`),
    );
    /** @type {Job[]} */
    const jobs = (await Promise.all(pages)).flatMap((page) => page.jobs);
    jobs.sort((a, b) => (b.time || "").localeCompare(a.time || ""));
    const rows = jobs
      .slice(0, FAILURES)
      .map((job) => [h("time", clock(job.time)), jobLink(job.id), h("span.remark", outcome(job))]);
    found = rows.length > 0 ? table(["Time", "Job", "~Why"], rows) : note("None is remembered.");
  } catch (error) {
    found = note(sentence(failure(error).message));
  } finally {
    searching = false;
  }
  if (route().name === kind) show("failures", found);
}

/** @type {Caller} */
let caller;

/** @type {Page} */
export const service = {
  id: "service",
  tab: "Services",
  every: 3000,
  open(who) {
    const { name } = route();
    caller = who;
    if (offered.startsWith(`${name}/`)) return;
    showParts(false);
    showTitle(name, undefined, "");
    show("failures", note("Searching…"));
    show("all-jobs", link(href("jobs", { kind: name }), "All its jobs"));
    offered = "";
  },
  async refresh(isCurrent) {
    const { name } = route();
    try {
      /** @type {Service} */
      const it = await ask(path`ui/api/services/${name}`);
      const version = `${name}/${it.live}`;
      const described = version === offered ? undefined : await ask(path`processes/${name}`);
      if (!isCurrent()) return;
      if (described) offer(described, caller);
      offered = version;
      showParts(true);
      showTitle(name, it, it.description || "");
      show("traffic", ...(it.traffic ? charts(it.traffic) : []));
      show("versions", versions(it));
      byId("staffed").hidden = it.workers === undefined;
      show("its-workers", workers(it));
      showFailures(name);
    } catch (error) {
      if (failure(error).status !== 404) throw error;
      if (!isCurrent()) return;
      showParts(false);
      showTitle(name, undefined, sentence(failure(error).message));
    }
  },
};
