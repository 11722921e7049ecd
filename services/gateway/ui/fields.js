// A form's field for each input. The gateway judges the values, so its rules are not repeated here.

import { h, set } from "./dom.js";
import { pretty } from "./format.js";

/**
 * An input's value: a file, or else both its JSON and its text as a part of a form.
 * @typedef {{file: File} | {json: string, text: string}} Value
 */

/**
 * @typedef {object} Control
 * @property {HTMLElement} element
 * @property {() => Value | undefined} read Nothing if it is left out.
 */

/** @typedef {Control & {name: string, row: HTMLElement, refuse(why: string): void}} Field */

const JSON_NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;

/** @param {unknown} value */
function valueOf(value) {
  const json = JSON.stringify(value);
  return { json, text: typeof value === "string" ? value : json };
}

/** @param {Record<string, string | number | undefined>} attributes */
function input(attributes) {
  const known = Object.entries(attributes).filter(([, value]) => value !== undefined);
  const texts = known.map(([name, value]) => [name, String(value)]);
  return set(document.createElement("input"), Object.fromEntries(texts));
}

/** @returns {Control} */
function picker() {
  const element = input({ type: "file" });
  const read = () => (element.files && element.files[0] ? { file: element.files[0] } : undefined);
  return { element, read };
}

/** @type {(schema: Schema) => Control} */
function checkbox(schema) {
  const element = input({ type: "checkbox" });
  element.checked = schema.default === true;
  return { element, read: () => valueOf(element.checked) };
}

/** @type {(schema: Schema, choices: unknown[]) => Control} */
function choice(schema, choices) {
  const element = document.createElement("select");
  const values = [...(schema.default === undefined ? [undefined] : []), ...choices.map(valueOf)];
  for (const value of values) {
    const isDefault = value && value.json === JSON.stringify(schema.default);
    element.add(new Option(value ? value.text : "Choose…", undefined, isDefault, isDefault));
  }
  return { element, read: () => values[element.selectedIndex] };
}

/** @type {(schema: Schema) => Control} */
function number(schema) {
  const step = schema.type === "integer" ? 1 : "any";
  const element = input({ type: "number", step, min: schema.minimum, max: schema.maximum });
  if (schema.default !== undefined) element.value = String(schema.default);
  const read = () => {
    if (element.validity.badInput) return valueOf("?");
    // As typed where that is JSON, so that a long number loses no digit.
    const text = JSON_NUMBER.test(element.value) ? element.value : String(element.valueAsNumber);
    return element.value ? { json: text, text } : undefined;
  };
  return { element, read };
}

/** @type {(schema: Schema) => Control} */
function string(schema) {
  const isShort = schema.pattern !== undefined || (schema.maxLength || Infinity) <= 200;
  const element = isShort ? input({}) : set(document.createElement("textarea"), { rows: 2 });
  element.value = typeof schema.default === "string" ? schema.default : "";
  const read = () => (element.value || schema.default ? valueOf(element.value) : undefined);
  return { element, read };
}

/** @type {(schema: Schema) => Control} */
function json(schema) {
  const placeholder = schema.type === "array" ? "[…]" : schema.type === "object" ? "{…}" : "";
  const attributes = { class: "json", rows: 2, spellcheck: "false", placeholder };
  const element = set(document.createElement("textarea"), attributes);
  if (schema.default !== undefined) element.value = pretty(JSON.stringify(schema.default));
  const read = () => {
    const text = element.value.trim().replace(/\n\s*/g, " ");
    return text ? { json: text, text } : undefined;
  };
  return { element, read };
}

/**
 * @param {Schema} schema
 * @returns {[Control, string]} With what it takes, in words.
 */
function controlFor(schema) {
  const { type, items } = schema;
  if (schema.contentEncoding === "base64") return [picker(), "file"];
  if (schema.enum) return [choice(schema, schema.enum), ""];
  if (type === "boolean") return [checkbox(schema), ""];
  if (type === "integer" || type === "number") return [number(schema), type];
  if (type === "string") return [string(schema), "text"];
  const of = items && typeof items.type === "string" ? ` of ${items.type}s` : "";
  return [json(schema), typeof type === "string" ? `JSON ${type}${of}` : "JSON"];
}

/** @param {Schema} schema */
function limits({ minimum, maximum, maxLength, pattern }) {
  const least = minimum === undefined ? "" : `at least ${minimum}`;
  const most = maximum === undefined ? "" : `at most ${maximum}`;
  return [
    least && most ? `${minimum} to ${maximum}` : least || most,
    maxLength === undefined ? "" : `up to ${maxLength} characters`,
    pattern === undefined ? "" : `matching ${pattern}`,
  ];
}

/**
 * @param {[string, Process["inputs"][string]]} entry
 * @returns {Field}
 */
export function field([name, { description, minOccurs, schema }]) {
  const [{ element, read }, takes] = controlFor(schema);
  const id = `input-${name}`;
  const hints = [takes, ...limits(schema), minOccurs > 0 ? "" : "optional"].filter(Boolean);
  const refusal = set(h("p.bad"), { id: `refusal-${name}`, role: "alert" });
  const shape = h("details", h("summary", "Its schema"), h("pre", pretty(JSON.stringify(schema))));
  const row = h(
    "div.field",
    set(h("label", h("b", name), " ", h("small", hints.join(", "))), { for: id }),
    set(element, { id, "aria-describedby": refusal.id, "aria-required": String(minOccurs > 0) }),
    refusal,
    h("p.plain", description || ""),
    ...(element.matches(".json") && schema.type !== "array" ? [shape] : []),
  );
  /** @param {string} why */
  const refuse = (why) => {
    refusal.textContent = why;
    set(element, { "aria-invalid": String(Boolean(why)) });
  };
  element.addEventListener("input", () => refuse(""));
  return { name, element, row, read, refuse };
}
