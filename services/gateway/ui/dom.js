// Building the page from elements and text. Nothing is ever parsed as HTML.

import { withJob } from "./route.js";

/** @typedef {Node | string} Child */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, string | number>} attributes
 */
export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, String(value));
  }
  return element;
}

/**
 * @param {string} name A tag and its classes, such as `span.badge`.
 * @param {Child[]} children
 */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = set(document.createElement(tag), { class: classes.join(" ") });
  element.append(...children);
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  element.append(...children);
  return set(element, attributes);
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * Changes only what differs, so that a selection, a scroll position or a click survives.
 * @param {Node} parent
 * @param {Node[]} wanted
 */
function update(parent, wanted) {
  const present = Array.from(parent.childNodes);
  present.slice(wanted.length).forEach((extra) => extra.remove());
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) {
      parent.appendChild(node);
    } else if (node.hasChildNodes() && old.cloneNode().isEqualNode(node.cloneNode())) {
      update(old, Array.from(node.childNodes));
    } else if (!old.isEqualNode(node)) {
      old.replaceWith(node);
    }
  });
}

/**
 * An element that looks the same is kept, so those with listeners must not come this way.
 * @param {string} id
 * @param {Child[]} children
 */
export function show(id, ...children) {
  update(byId(id), Array.from(h("div", ...children).childNodes));
}

/** @param {string} text */
export function note(text) {
  return h("p.note", text);
}

/**
 * @param {string} href
 * @param {Child[]} children
 */
export function link(href, ...children) {
  return set(h("a", ...children), { href });
}

/** @param {string} id */
export function jobLink(id) {
  return set(link(withJob(id), id), { class: "id" });
}

/**
 * Text that may scroll, which the keyboard must be able to reach.
 * @param {string} classes
 * @param {string} text
 */
export function block(classes, text) {
  return set(h(`pre.${classes}`, text), { tabindex: 0 });
}

/** @type {Record<string, string[]>} */
const TONES = {
  good: ["ready", "succeeded", "joined", "recovered", "live", "idle"],
  busy: ["running", "started", "busy"],
  warn: ["paused", "draining", "resting", "requeued", "changed", "queued", "starting"],
  bad: ["overloaded", "left", "failed", "timed_out", "rejected"],
};

/** @param {string} word A state, or a type of event. */
export function badge(word) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(word));
  return h(`span.badge.${tone || "plain"}`, word.replace(/_/g, " "));
}

/**
 * @param {string[]} columns Headings. `>` marks one over numbers, and `~` one that a narrow
 *   screen leaves out.
 * @param {Child[][]} rows
 */
export function table(columns, rows) {
  const classes = columns.map(
    (heading) => (heading.includes(">") ? ".number" : "") + (heading.includes("~") ? ".minor" : ""),
  );
  /** @type {(tag: string, cells: Child[]) => HTMLElement} */
  const row = (tag, cells) => h("tr", ...cells.map((cell, at) => h(tag + classes[at], cell)));
  const headings = columns.map((heading) => heading.replace(/[>~]/g, ""));
  const body = rows.map((cells) => row("td", cells));
  return h("table", h("thead", row("th", headings)), h("tbody", ...body));
}

/** @param {[string, Child]} entry */
export function fact([name, value]) {
  return h("div", h("dt", name), h("dd", value));
}
