// The list of services.

import { ask } from "./api.js";
import { h, link, note, show } from "./dom.js";
import { duration } from "./format.js";
import { href } from "./route.js";
import { glance } from "./traffic.js";

/** @type {Caller} */
let caller;

/** @param {Service} service */
export function traits({ live, warm }) {
  return [
    ...(live === null ? [] : [h("span.badge.plain", `version ${live}`)]),
    ...(warm ? [h("span.badge.plain", "warm")] : []),
  ];
}

/** @param {Service} service */
function card(service) {
  const name = link(href(`services/${service.name}`), service.name);
  return h(
    "article.card",
    h("div.title", h("h3", name), ...traits(service)),
    h("p.plain", service.description || ""),
    ...(service.traffic ? [glance(service.traffic)] : []),
  );
}

/** @type {Page} */
export const services = {
  id: "services",
  tab: "Services",
  every: 3000,
  open(who) {
    caller = who;
  },
  async refresh() {
    /** @type {Service[]} */
    const all = (await ask("ui/api/services")).services;
    const traffic = all.length > 0 && all[0].traffic;
    const advice = caller.role === "operator" ? " Run plimsoll deploy DIR to add some." : "";
    show("services-span", traffic ? `last ${duration(traffic.whole.seconds)}` : "");
    show("catalog", ...(all.length > 0 ? all.map(card) : [note(`No services.${advice}`)]));
  },
};
