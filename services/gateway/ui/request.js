// A form's values as a request, and as the same request for curl.

import { Failure, address, path } from "./api.js";

/** @typedef {[string, import("./fields.js").Value][]} Inputs */

/** @param {Inputs} inputs */
function hasFile(inputs) {
  return inputs.some(([, value]) => "file" in value);
}

/**
 * Joined as text, so that numbers keep their digits.
 * @param {Inputs} inputs
 */
function asJson(inputs) {
  const members = inputs.map(([name, value]) => {
    const json = "json" in value ? value.json : "null";
    // Bare, such an object could be taken for a link, or for a value with a format.
    const isAmbiguous = /^\{.*"(value|href)"/.test(json);
    return `${JSON.stringify(name)}: ${isAmbiguous ? `{"value": ${json}}` : json}`;
  });
  return `{"inputs": {${members.join(", ")}}}`;
}

/**
 * @param {Inputs} inputs
 * @returns {RequestInit}
 */
export function request(inputs) {
  for (const [input, value] of inputs) {
    try {
      if ("json" in value) JSON.parse(value.json);
    } catch (error) {
      throw new Failure(400, { input, detail: `this is not JSON: ${Object(error).message}` });
    }
  }
  const prefer = { Prefer: "respond-async" };
  if (!hasFile(inputs)) {
    const headers = { ...prefer, "Content-Type": "application/json" };
    return { method: "POST", headers, body: asJson(inputs) };
  }
  const body = new FormData();
  for (const [name, value] of inputs) {
    if ("file" in value) body.append(name, value.file);
    // A browser would change the line endings of a plain field.
    else body.append(name, value.text.includes("\n") ? new Blob([value.text]) : value.text);
  }
  return { method: "POST", headers: prefer, body };
}

/** @param {string} word */
function quote(word) {
  return /^[\w@=:/.+-]+$/.test(word) ? word : `'${word.replace(/'/g, "'\\''")}'`;
}

/** @param {Inputs[number]} input */
function part([name, value]) {
  if ("text" in value) {
    // `-F` gives these characters a meaning, and trims spaces.
    const flag = /^[@<("\s]|;|\s$|^$/.test(value.text) ? "--form-string" : "-F";
    return `${flag} ${quote(`${name}=${value.text}`)}`;
  }
  const file = value.file.name;
  const named = /[",;]|^\s|\s$/.test(file) ? `"${file.replace(/["\\]/g, "\\$&")}"` : file;
  return `-F ${quote(`${name}=@${named}`)}`;
}

/**
 * @param {string} service
 * @param {Inputs} inputs
 * @param {string} secret The variable that stands for the token or key, if one is needed.
 */
export function curl(service, inputs, secret) {
  return [
    `curl ${quote(address(path`processes/${service}/execution`))}`,
    ...(secret ? [`-H "Authorization: Bearer $${secret}"`] : []),
    ...(hasFile(inputs) ? inputs.map(part) : [`--json ${quote(asJson(inputs))}`]),
  ].join(" \\\n  ");
}
