// The address: `#/services/NAME` or `#/jobs?state=failed`, with `job=ID` while a job is open.
// `#ID` is a job over the first page.

/** @typedef {{page: string, name: string, query: URLSearchParams, job: string}} Route */

/** @returns {Route} */
export function route() {
  const hash = location.hash.slice(1);
  if (!hash.startsWith("/")) return { page: "", name: "", query: new URLSearchParams(), job: hash };
  const [path, ...rest] = hash.split("?");
  const [, page, name = ""] = path.split("/");
  const query = new URLSearchParams(rest.join("?"));
  const job = query.get("job") || "";
  query.delete("job");
  return { page, name, query, job };
}

/**
 * @param {string} path
 * @param {Record<string, string>} query Empty values are left out.
 */
export function href(path, query = {}) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${path}${text && `?${text}`}`;
}

/**
 * The present page, with a job open or with none.
 * @param {string} job
 */
export function withJob(job) {
  const { page, name, query } = route();
  if (!page) return job ? `#${job}` : "#/";
  return href(name ? `${page}/${name}` : page, { ...Object.fromEntries(query), job });
}
