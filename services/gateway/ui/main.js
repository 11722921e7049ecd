// Finds out who is looking, shows the page in the address, and keeps it fresh.

import { ask, failure, setToken, token } from "./api.js";
import { cluster } from "./cluster.js";
import { byId, h, link, set, show } from "./dom.js";
import { refreshJob } from "./job.js";
import { jobs } from "./jobs.js";
import { href, route, withJob } from "./route.js";
import { service } from "./service.js";
import { services } from "./services.js";

/** Milliseconds between looks at whether anything is due. */
const TICK = 250;
const RETRY = 1000;
const PAGES = [cluster, services, service, jobs];
const field = /** @type {HTMLInputElement} */ (byId("token"));

/** @type {Caller | undefined} */
let caller;
/** @type {{key: string, page?: Page, due: number} | undefined} Replaced by each navigation. */
let visit;

/** @param {Caller} who */
function pageFor(who) {
  const { page, name } = route();
  if (page === "jobs") return jobs;
  if (page === "services") return name ? service : services;
  return who.role === "key" ? services : cluster;
}

function navigate() {
  const who = caller;
  const { name, query } = route();
  const page = who && pageFor(who);
  const key = page ? `${page.id}/${name}?${query}` : "";
  if (visit && visit.key === key) return;
  if (visit && visit.page !== page) window.scrollTo(0, 0);
  visit = { key, page, due: 0 };
  for (const each of PAGES) byId(each.id).hidden = each !== page;
  if (who && page) {
    const tabs = [...(who.role === "key" ? [] : [cluster]), services, jobs].map((tab) =>
      set(link(href(tab.id), tab.tab), { "aria-current": tab.tab === page.tab ? "page" : "false" }),
    );
    show("pages", ...tabs);
    byId("login").hidden = true;
    document.title = page === cluster ? "Plimsoll" : `${name || page.tab} · Plimsoll`;
    page.open(who);
  }
  refresh();
}

async function identify() {
  /** @type {Caller} */
  const who = await ask("ui/api/caller");
  caller = who;
  show("who", who.owner || "");
  byId("find").hidden = false;
  byId("sign-in").hidden = who.role !== "anyone";
  navigate();
}

function askForToken() {
  const wasShown = !byId("login").hidden;
  byId("login").hidden = false;
  show("pulse");
  show("refusal", token() ? "That token or key is wrong." : "");
  if (!wasShown) field.focus();
}

async function refresh() {
  const mine = visit;
  if (!mine || mine.due > Date.now() || document.hidden) return;
  const { page } = mine;
  let trouble;
  let failed = false;
  let pause = page ? page.every : RETRY;
  mine.due = Infinity;
  try {
    trouble = await (page ? page.refresh(() => visit === mine) : identify());
  } catch (error) {
    const { status, message } = failure(error);
    [trouble, failed] = [message, true];
    pause = status === 401 ? Infinity : RETRY;
    // What a revoked key was shown must not stay for whoever signs in next.
    if (status === 401 && visit === mine) return caller ? location.reload() : askForToken();
  } finally {
    mine.due = Date.now() + pause;
  }
  if (visit !== mine) return;
  if (page) byId(page.id).classList.toggle("stale", failed);
  show("pulse", trouble ? h("span.badge.bad", trouble) : h("span.badge.good", "live"));
}

function tick() {
  refresh();
  if (caller && !document.hidden) refreshJob(caller);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(field.value.trim());
  if (caller) return location.reload();
  field.value = "";
  byId("sign-out").hidden = false;
  visit = undefined;
  return navigate();
});
byId("sign-in").addEventListener("click", () => {
  byId("login").hidden = !byId("login").hidden;
  field.focus();
});
byId("sign-out").addEventListener("click", () => {
  setToken(null);
  location.reload();
});
byId("find").addEventListener("submit", (event) => {
  const id = /** @type {HTMLInputElement} */ (byId("job-id"));
  event.preventDefault();
  location.assign(withJob(id.value.trim()));
  id.value = "";
});
window.addEventListener("hashchange", () => {
  navigate();
  tick();
});
byId("sign-out").hidden = !token();
navigate();
setInterval(tick, TICK);
