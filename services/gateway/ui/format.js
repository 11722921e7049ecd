// Figures as people read them.

/** @param {number} value */
export function count(value) {
  return value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 2 : 0 });
}

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const step = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  const amount = bytes / 1024 ** step;
  return `${amount.toFixed(step > 0 && amount < 10 ? 1 : 0)} ${units[step]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds > 0 && seconds < 0.00995) return `${(seconds * 1000).toFixed(1)} ms`;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 100) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  return `${(seconds / 3600).toFixed(1)} h`;
}

/** @param {string | null | undefined} time In RFC 3339. */
export function clock(time) {
  if (!time) return "";
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  const day = date.toLocaleDateString("en", { month: "short", day: "numeric" });
  return `${today ? "" : `${day} `}${date.toLocaleTimeString("en-GB")}`;
}

/** @param {number} perSecond */
export function rate(perSecond) {
  return perSecond > 0 && perSecond < 1 ? `${count(perSecond * 60)}/min` : `${count(perSecond)}/s`;
}

/** @param {string} text */
export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");
}

/** Deeper JSON is indented no further, or a short text could become a huge one. */
const MAX_INDENT = 20;

/**
 * Indents JSON, and leaves any other text as it is. Numbers keep their digits, and a list of
 * them stays on one line.
 * @param {string} text
 */
export function pretty(text) {
  try {
    JSON.parse(text);
  } catch (error) {
    return text;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\[[^[\]{}"]*\]|\{\s*\}|[[\]{},:]|\s+/g, (token) => {
    if (token[0] === "\"") return token;
    if (token.length > 1 || !token.trim()) return token.replace(/\s/g, "").replace(/,/g, ", ");
    if (token === ":") return ": ";
    if (token === ",") return token + line();
    const opens = "[{".includes(token);
    depth += opens ? 1 : -1;
    return opens ? token + line() : line() + token;
  });
}
