// The list of jobs, and how each one stands.
/** @import { Job } from "./api.js" */
import { addressOf, badge, duration, joined, labelOf, listOr, make, panel } from "./parts.js";

const MOST_LISTED = 200;
const TAB_STOPS = 3;
/** @type {Record<string, "previousElementSibling" | "nextElementSibling" | undefined>} */
const ARROWS = { ArrowLeft: "previousElementSibling", ArrowUp: "previousElementSibling",
  ArrowRight: "nextElementSibling", ArrowDown: "nextElementSibling" };
export const PHASES = { pulling_images: "pulling images", preparing: "preparing",
  waiting_for_gpus: "waiting for GPUs", on_gpus: "on GPUs" };
/** @type {Record<string, string | undefined>} */
export const VERDICTS = { out_of_memory: "out of memory", disk_full: "disk full",
  timeout: "time-out", gpu_fault: "GPU fault", runner: "runner's failure" };

/** @param {Job} job */
function hasFailed(job) {
  return job.result === "failure" || Boolean(job.verdict);
}

/**
 * The state, which gives the colour, and its words.
 * @param {Job} job @returns {[string, string]}
 */
function standing(job) {
  if (hasFailed(job)) return ["failure", VERDICTS[job.verdict?.kind ?? ""] ?? "failure"];
  if (job.result) return [job.result, job.result];
  if (job.debug_session) return ["debug", "debug session"];
  return job.phase ? [job.phase, PHASES[job.phase]] : [job.state ?? "", job.state ?? ""];
}

/** @param {Job} job */
export function stateBadge(job) {
  return standing(job)[1] && badge(...standing(job));
}

/** Why a job waits, or what it does. @param {Job} job */
export function activityOf(job) {
  if (job.result) return "";
  const session = job.debug_session && "A debug session is open";
  return joined(job.step && `Step: ${job.step}`, session,
    job.try === 2 && "Second try, after a GPU fault", job.wait?.text);
}

/** A job's age until its end, and then how long it ran. @param {Job} job @param {string} now */
export function timeOf(job, now) {
  if (!job.ended && job.age_seconds !== undefined) return duration(1000 * job.age_seconds);
  const end = job.ended ?? now;
  return duration(Date.parse(end) - Date.parse(job.started ?? job.accepted ?? end));
}

/** Tells the tries of a job apart. @param {Job} job */
export function keyOf(job) {
  return `${job.id} ${job.try ?? 1}`;
}

/** @param {Job} job @param {string} now */
function agoOf(job, now) {
  return `${duration(Date.parse(now) - Date.parse(job.ended ?? now))} ago`;
}

/** @param {Job} job */
export function forgeWaitOf(job) {
  const seconds = job.forge_wait_seconds ?? 0;
  return seconds >= 1 && `${duration(1000 * seconds)} in the forge's queue`;
}

/** @param {Job} job */
function originOf(job) {
  return joined(job.repository, job.branch, job.actor, job.pool);
}

/** @param {Job} job @param {string} now */
function row(job, now) {
  const blame = job.verdict?.kind !== "job" && job.verdict?.message;
  return make("a", { key: keyOf(job), class: "job", href: addressOf(job.id) },
    make("div", "what", make("div", "clip", labelOf(job)),
      make("div", "clip muted", originOf(job))),
    make("div", "why", job.result
      ? [blame && make("div", "", blame), make("div", "muted",
        joined(`Ended ${agoOf(job, now)}`, job.try === 2 && "second try"))]
      : [make("div", "", activityOf(job)), make("div", "muted", forgeWaitOf(job))]),
    stateBadge(job),
    make("span", "time muted", timeOf(job, now)));
}

/**
 * @param {Job[]} jobs @param {string} now @param {string} filter
 * @param {(filter: string) => void} setFilter
 */
export function jobList(jobs, now, filter, setFilter) {
  const words = filter.toLowerCase().split(/\s+/);
  const wanted = jobs.filter((job) => {
    const text = joined(labelOf(job), originOf(job), ...standing(job)).toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const input = make("input", {
    id: "filter", type: "search", placeholder: "Filter", "aria-label": "Filter the jobs",
    /** @param {{currentTarget: HTMLInputElement}} event */
    onInput: (event) => setFilter(event.currentTarget.value),
  });
  const rest = wanted.length - MOST_LISTED;
  return panel("wide", "Jobs", input, make("div", { id: "jobs" },
    listOr(wanted.slice(0, MOST_LISTED).map((job) => row(job, now)),
      jobs.length > 0 ? "No job matches." : "No jobs in this period."),
    rest > 0 && make("p", "empty", `And ${rest} more, which the filter finds.`)));
}

/** @param {KeyboardEvent} event */
function followArrow(event) {
  const side = ARROWS[event.key];
  if (!side || event.altKey || !(event.target instanceof HTMLElement)) return;
  event.preventDefault();
  const next = event.target[side];
  if (next instanceof HTMLElement) next.focus();
}

/**
 * They come first on the page, for the eye and the Tab key. Arrows reach the older ones.
 * @param {Job[]} failed @param {string} now
 */
export function latestFailures(failed, now) {
  const links = failed.map((job, place) =>
    make("a", { key: job.id, class: "failed", href: addressOf(job.id), "data-state": "failure",
      tabindex: place < TAB_STOPS ? 0 : -1 },
      make("div", "spread", make("strong", "clip", labelOf(job)), stateBadge(job)),
      make("div", "spread muted", make("span", "clip", joined(job.repository, job.branch)),
        make("span", "", agoOf(job, now)))));
  return links.length > 0 &&
    make("section", { id: "failures", "aria-label": "Latest failures", onKeyDown: followArrow },
      links);
}
