// A lane for each GPU, with a bar for each job that had it.
/** @import { Job, Status } from "./api.js" */
import { duration, linkToJob, make, show } from "./dom.js";

/** @typedef {{from: number, to: number}} Span In milliseconds since 1970. */

/** @param {Job} job @param {Span} span @param {string} chosen */
function bar(job, span, chosen) {
  const started = Date.parse(job.started ?? "");
  const ended = job.ended ? Date.parse(job.ended) : span.to;
  if (!(ended >= span.from && started <= span.to)) return [];
  /** @param {number} time */
  const place = (time) => (100 * Math.max(time - span.from, 0)) / (span.to - span.from);
  const element = linkToJob(job.id, job.id === chosen ? "bar clip chosen" : "bar clip", job.name);
  element.dataset.state = job.result ?? "running";
  element.title =
    `${job.name}\n${job.repository}\n${element.dataset.state}, ${duration(ended - started)}`;
  // From the right, so that a job which has only just started is not beyond the edge.
  element.style.right = `${100 - place(ended)}%`;
  element.style.width = `${place(ended) - place(started)}%`;
  return [element];
}

/** @param {Span} span */
function axis(span) {
  const steps = 5;
  const long = span.to - span.from > 2 * 86400000;
  const marks = Array.from({ length: steps }, (_, step) => {
    const time = new Date(span.from + ((span.to - span.from) * step) / steps);
    const weekday = long ? "short" : undefined;
    return time.toLocaleString([], { weekday, hour: "2-digit", minute: "2-digit" });
  });
  const labels = [...marks, "now"].map((text) => make("span", "", text));
  return make("div", "lane", make("span", ""), make("div", "axis muted", ...labels));
}

/** @param {Status} status @param {Job[]} jobs @param {number} minutes @param {string} chosen */
export function showTimeline(status, jobs, minutes, chosen) {
  const to = Date.parse(status.time);
  const span = { from: to - minutes * 60000, to };
  /** @param {string} name @param {Job[]} held */
  const lane = (name, held) => make("div", "lane", make("span", "muted", name),
    make("div", "track", ...held.flatMap((job) => bar(job, span, chosen)).reverse()));
  const lanes = status.gpus.map((gpu, index) =>
    lane(`GPU ${index}`, jobs.filter((job) => job.gpu_ids?.includes(gpu.id))));
  lanes.push(lane("No GPU", jobs.filter((job) => job.gpu_ids?.length === 0)));
  show("timeline", [...lanes, axis(span)]);
}
