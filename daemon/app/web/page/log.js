// Follows the log of one job.
/** @import { LogPiece } from "./api.js" */
import { ask, Refusal } from "./api.js";
import { badge, byId, make, show } from "./dom.js";

const MOST_LINES = 5000;
const TAG = /^(?:##\[(group|error|warning|notice|debug|command)\]|\[(command)\])/;
// eslint-disable-next-line no-control-regex -- these are what it is about
const ESCAPE = /\x1b\[([0-9;?]*[@-~])/;
// eslint-disable-next-line no-control-regex -- as above
const CONTROLS = /\x1b\][^\x07\x1b]*|[\x00-\x08\x0b-\x1f\x7f]/g;

/**
 * The colour after an escape sequence. Only the eight basic ones are shown.
 * @param {string} sequence @param {string} colour
 */
function colourAfter(sequence, colour) {
  if (!sequence.endsWith("m")) return colour;
  let result = colour;
  for (const code of sequence.slice(0, -1).split(";").map(Number)) {
    if (code === 38 || code === 48) return "";
    if (code === 0 || code === 39) result = "";
    if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) result = `c${code % 10}`;
  }
  return result;
}

/** @param {string} text */
function textLine(text) {
  const tag = TAG.exec(text);
  const element = make("div", tag?.[1] ?? tag?.[2] ?? "");
  let colour = "";
  text.slice(tag?.[0].length).split(ESCAPE).forEach((part, index) => {
    const plain = part.replace(CONTROLS, "");
    if (index % 2 === 1) colour = colourAfter(part, colour);
    else if (plain) element.append(colour ? make("span", colour, plain) : plain);
  });
  return element;
}

/** @param {LogPiece} piece */
function append(piece) {
  const log = byId("log");
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  const lines = piece.lines.filter((line) => line.text !== "##[endgroup]").slice(-MOST_LINES);
  if (piece.skipped) log.replaceChildren();
  log.append(...lines.map((line) =>
    line.heading === undefined ? textLine(line.text ?? "") : make("div", "heading", line.heading)));
  const surplus = log.childElementCount - MOST_LINES;
  [...log.children].slice(0, Math.max(surplus, 0)).forEach((line) => line.remove());
  if (piece.skipped || surplus > 0 || piece.lines.length > MOST_LINES) {
    log.prepend(make("div", "gap", "Earlier lines are left out; 'gpu-runner logs' prints all."));
  }
  if (atEnd) log.scrollTop = log.scrollHeight;
}

/** @type {{job: string, query: string, done: boolean}} */
let followed = { job: "", query: "", done: true };

/**
 * Adds the lines that are new. Only one call may be under way.
 * @param {string} job Its id, or nothing.
 */
export async function followLog(job) {
  if (job !== followed.job) {
    followed = { job, query: `job=${encodeURIComponent(job)}`, done: job === "" };
    byId("log").replaceChildren();
    show("log-state", []);
  }
  if (followed.done) return;
  try {
    /** @type {LogPiece} */
    const piece = await ask(`log?${followed.query}`);
    append(piece);
    followed.query = `job=${encodeURIComponent(job)}&offset=${piece.offset}`;
    followed.done = piece.result !== null;
    show("log-state", [badge(piece.result ?? "live")]);
  } catch (error) {
    if (!(error instanceof Refusal && error.status === 404)) throw error;
    followed.done = true;
    show("log", [], error.message);
  }
}
