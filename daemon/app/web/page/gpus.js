// A card for each GPU: its health, its holder and its load.
/** @import { Gpu, Job, Status } from "./api.js" */
import { badge, linkToJob, make, meter, show } from "./dom.js";

/** @param {Gpu} gpu */
function load(gpu) {
  /** @param {number} bytes */
  const gib = (bytes) => (bytes / 2 ** 30).toFixed(0);
  const figures = [];
  if (gpu.busy_percent !== null) figures.push(`${gpu.busy_percent}% busy`);
  if (gpu.used_memory_bytes !== null) {
    const size = gpu.memory_bytes === null ? "" : ` of ${gib(gpu.memory_bytes)}`;
    figures.push(`${gib(gpu.used_memory_bytes)}${size} GiB`);
  }
  return figures.join(" · ");
}

/** @param {Gpu} gpu @param {number} index @param {Job | undefined} job */
function card(gpu, index, job) {
  const name = make("span", "clip", make("strong", "", `GPU ${index} `),
    make("span", "muted", gpu.model.toUpperCase()));
  const nobody = gpu.state === "leased" ? "Another process" : "No job";
  const parts = [
    make("div", "spread", name, badge(gpu.state)),
    make("div", "clip", job ? job.name : nobody),
    make("div", "spread muted", make("span", "", gpu.pci), make("span", "clip", load(gpu))),
  ];
  if (gpu.busy_percent !== null) parts.push(meter(gpu.busy_percent / 100));
  if (gpu.detail) parts.push(make("div", "detail", gpu.detail));
  const element = job ? linkToJob(job.id, "gpu", ...parts) : make("div", "gpu", ...parts);
  element.dataset.state = gpu.state;
  return element;
}

/** @param {Status} status */
export function showGpus(status) {
  const cards = status.gpus.map((gpu, index) =>
    card(gpu, index, status.jobs.find((job) => job.id === gpu.job)));
  show("gpus", cards, "This node has no GPUs.");
}
