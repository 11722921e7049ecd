// Polls the gateway, asks for its token if it wants one, and opens the job in the address.

import { badge, byId, h, note, show } from "./dom.js";
import { showJob } from "./job.js";
import { showNodes } from "./nodes.js";
import { showPanels } from "./panels.js";

const POLL = 1000;
const PATIENCE = 15000;
const TOKEN = "plimsoll-token";
const sheet = /** @type {HTMLDialogElement} */ (byId("sheet"));

/** @type {Map<string, Job>} The job on show, by its id. */
const seen = new Map();

/** @param {string} path */
async function get(path) {
  const token = sessionStorage.getItem(TOKEN);
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), PATIENCE);
  try {
    const headers = token ? { Authorization: `Bearer ${token}` } : undefined;
    const response = await fetch(`api/${path}`, { headers, signal: late.signal });
    return { status: response.status, body: await response.json() };
  } catch (error) {
    return { status: 0, body: { detail: "the gateway does not answer" } };
  } finally {
    clearTimeout(timer);
  }
}

async function refreshCluster() {
  const { status, body } = await get("overview");
  byId("login").hidden = status !== 401;
  byId("cluster").classList.toggle("stale", status !== 200);
  if (status === 200) {
    byId("cluster").hidden = false;
    show("pulse", body.status ? h("span.badge.good", "live") : badge("no distributor"));
    showNodes(body.nodes);
    showPanels(body);
  } else if (status === 401) {
    byId("cluster").hidden = true;
    show("pulse");
    show("refusal", sessionStorage.getItem(TOKEN) ? "That token is wrong." : "");
  } else {
    show("pulse", h("span.badge.bad", body.detail));
  }
}

/**
 * Saves the gateway from reading a long output from its start each time.
 * @param {Job | undefined} job
 */
function resume(job) {
  if (!job || !job.stdout || !job.stderr) return "";
  return `?stdout=${job.stdout.from}&stderr=${job.stderr.from}`;
}

async function refreshJob() {
  const id = location.hash.slice(1);
  if (!id || byId("cluster").hidden) return sheet.close();
  if (!sheet.open) sheet.showModal();
  const last = seen.get(id);
  if (last && last.time) return undefined;
  show("job-title", id);
  const { status, body } = await get(`jobs/${encodeURIComponent(id)}${resume(last)}`);
  if (id !== location.hash.slice(1)) return undefined;
  if (status !== 200) return show("job", note(body.detail));
  // Another attempt's output begins again.
  if (last && last.attempt !== body.attempt && !body.time) seen.clear();
  else seen.set(id, body);
  return showJob(body);
}

/**
 * Each has its own loop, so that one slow answer delays nothing else.
 * @param {() => Promise<void>} refresh
 */
async function poll(refresh) {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(() => poll(refresh), POLL);
  }
}

/**
 * @param {string} form
 * @param {string} field
 * @param {(text: string) => void} use
 */
function onSubmit(form, field, use) {
  byId(form).addEventListener("submit", (event) => {
    const input = /** @type {HTMLInputElement} */ (byId(field));
    event.preventDefault();
    use(input.value.trim());
    input.value = "";
  });
}

onSubmit("login", "token", (token) => sessionStorage.setItem(TOKEN, token));
onSubmit("find", "job-id", (id) => location.assign(`#${id}`));
byId("close").addEventListener("click", () => sheet.close());
sheet.addEventListener("close", () => history.replaceState(null, "", location.pathname));
window.addEventListener("hashchange", () => {
  seen.clear();
  show("job");
  refreshJob();
});
poll(refreshCluster).then(() => poll(refreshJob));
