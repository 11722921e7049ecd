// A job's outputs: text, JSON and images are shown, and anything can be saved.

import { failure, path, send, unanswered } from "./api.js";
import { block, h, set } from "./dom.js";
import { pretty, sentence, size } from "./format.js";

/** Larger ones would make the page slow, and are fetched only to be saved. */
const MAX_TEXT = 1 << 20;
const MAX_IMAGE = 32 << 20;
const IMAGE = /^image\/(png|jpeg|gif|webp|avif|bmp|svg\+xml)$/;
const TEXT = /^text\/|[/+](json|xml)$/;
/** How long a browser gets to begin saving a file, in milliseconds. */
const SAVING = 60000;
/** @type {Record<string, string>} Those that are not the end of their media type. */
const ENDINGS = { plain: "txt", gzip: "gz", "svg+xml": "svg", "octet-stream": "", markdown: "md" };

/**
 * @param {Blob} blob
 * @param {string} name
 */
function save(blob, name) {
  // Without its own type, it cannot be opened as a page of this site.
  const href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  set(h("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVING);
}

/**
 * A plain link would not carry the token.
 * @param {string} from
 * @param {string} name
 */
export async function download(from, name) {
  save(await (await send(from)).blob().catch(unanswered), name);
}

/**
 * Empties an element, and frees its images.
 * @param {HTMLElement} element
 */
export function clear(element) {
  element.querySelectorAll("img").forEach((image) => URL.revokeObjectURL(image.src));
  element.replaceChildren();
}

/**
 * @param {Blob} blob
 * @param {string} type
 * @param {string} name
 */
async function view(blob, type, name) {
  if (blob.size === 0) return h("p.plain", "It is empty.");
  if (IMAGE.test(type)) return set(h("img"), { src: URL.createObjectURL(blob), alt: name });
  const text = await blob.text();
  return block("text", /json$/.test(type) || /^\s*[[{]/.test(text) ? pretty(text) : text);
}

/**
 * @param {string} job
 * @param {string} name
 * @param {boolean} hasOthers Beside others, an empty stdout is left out.
 */
export async function output(job, name, hasOthers) {
  const from = path`jobs/${job}/results/${name}`;
  const [title, refusal] = [h("h3", name), h("p.bad")];
  const whole = h("div.output", title, refusal);
  /** @param {unknown} error */
  const refuse = (error) => refusal.replaceChildren(sentence(failure(error).message));
  try {
    const unwanted = new AbortController();
    const response = await send(from, { signal: unwanted.signal });
    const type = (response.headers.get("Content-Type") || "").split(";")[0].trim().toLowerCase();
    const length = Number(response.headers.get("Content-Length"));
    const most = IMAGE.test(type) ? MAX_IMAGE : TEXT.test(type) ? MAX_TEXT : 0;
    const blob = length <= most ? await response.blob().catch(unanswered) : undefined;
    unwanted.abort();
    const bytes = blob ? blob.size : length;
    if (bytes === 0 && name === "stdout" && hasOthers) return "";
    const subtype = type.split("/").pop() || "";
    const ending = subtype in ENDINGS ? ENDINGS[subtype] : subtype.replace(/^.*[+.-]/, "");
    const named = /filename="(.+)"/.exec(response.headers.get("Content-Disposition") || "");
    const file = named ? named[1] : ending ? `${name}.${ending}` : name;
    const button = set(h("button.quiet", "Download"), { type: "button" });
    button.onclick = () => (blob ? save(blob, file) : download(from, file).catch(refuse));
    title.append(h("small", `${type}, ${size(bytes)}`), button);
    if (blob && bytes <= most) whole.append(await view(blob, type, name));
  } catch (error) {
    refuse(error);
  }
  return whole;
}
