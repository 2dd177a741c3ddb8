// One job: how it stands, why it failed, its steps and its log.
/** @import { Failure, Job, Outline, Step } from "./api.js" */
import { ask, Refusal } from "./api.js";
import { activityOf, forgeWaitOf, stateBadge, timeOf, VERDICTS } from "./jobs.js";
import { Log } from "./log.js";
import { styled } from "./log_text.js";
import { duration, joined, labelOf, listOr, make, panel } from "./parts.js";

/** @type {Record<string, string | undefined>} */
const SIGNS = { success: "✓", failure: "✗", cancelled: "■", running: "●", skipped: "–" };

/** @param {number} seconds */
function stepTime(seconds) {
  return seconds < 10 ? `${seconds.toFixed(1)}s` : duration(1000 * seconds);
}

/** @param {Step} step */
function gpuUseOf({ gpu_seconds: open, gpu_wait_seconds: waited }) {
  return joined(Boolean(open) && `GPU open ${stepTime(Number(open))}`,
    Boolean(waited) && `waited ${stepTime(Number(waited))} for GPUs`);
}

export class JobView {
  /** @type {Outline | null} */
  outline = null;
  /** Why there is no log to show. */
  refusal = "";
  /** The daemon did not answer the last question about this job. */
  #unanswered = false;
  #opened = false;
  #busy = false;

  /** @param {string} id @param {() => void} draw */
  constructor(id, draw) {
    this.id = id;
    this.draw = draw;
    this.log = new Log(id, draw);
  }

  /** Asks for what is new, unless that is under way. */
  async refresh() {
    if (this.#busy || (this.outline?.result && this.#opened && this.log.ended)) return;
    this.#busy = true;
    try {
      await this.#read();
      [this.refusal, this.#unanswered] = ["", false];
    } catch (error) {
      if (error instanceof Refusal && error.status === 404) this.refusal = error.message;
      else this.#unanswered = true;
    }
    this.#busy = false;
    this.draw();
  }

  async #read() {
    /** @type {Outline} */
    let outline;
    do {
      this.outline = outline = await ask("job", { job: this.id });
      this.draw();
    } while (!outline.complete);
    // A log that is not followed does not learn of its end.
    if (outline.result && this.log.hasMore) this.log.ended = true;
    if (this.#opened) return this.log.follow();
    await this.log.open(outline.failures[0]?.offset);
    this.#opened = true;
  }

  /** @param {Failure} failure */
  #failure({ step, name, lines, more_lines: more }) {
    const links = lines.map((line) => {
      const { kind, content } = styled(line);
      const onClick = () => this.log.goTo(line.offset);
      return make("button", { type: "button", class: kind, onClick }, content);
    });
    return [
      make("h2", "", step > 0 ? `Failed step: ${name}` : "Failed outside its steps"),
      links.length > 0 && make("div", "lines", links),
      more > 0 && make("p", "muted",
        `These are the first and the last. The log has ${more.toLocaleString()} more.`),
    ];
  }

  /** @param {Job} job */
  #cause({ verdict }) {
    const failures = this.outline?.failures ?? [];
    if (!verdict && failures.length === 0) return null;
    const title = VERDICTS[verdict?.kind ?? ""] ?? "the job's own failure";
    return make("section", { id: "cause", class: "panel", "aria-label": "Cause" },
      // First, since the error lines can fill a phone's screen.
      verdict && make("p", "", make("strong", "", `Verdict: ${title}. `), verdict.message),
      failures.map((failure) => this.#failure(failure)));
  }

  /** @param {Step} step */
  #step(step) {
    const failure = this.outline?.failures.find((each) => each.step === step.number);
    const state = failure ? "failure" : step.state;
    return make("button", {
      key: step.number, type: "button", class: "step", "data-state": state,
      disabled: step.offset === null,
      onClick: () => this.log.goTo(step.offset ?? 0),
    },
    make("span", { class: "sign", role: "img", "aria-label": state }, SIGNS[state] ?? "○"),
    make("span", "name", step.name),
    make("span", "time muted", step.seconds === undefined ? "" : stepTime(step.seconds)),
    gpuUseOf(step) && make("span", "use muted", gpuUseOf(step)));
  }

  /** @param {boolean} connected */
  #stepsAndLog(connected) {
    if (this.refusal) return make("p", "panel empty", this.refusal);
    const steps = this.outline?.steps.map((step) => this.#step(step)) ?? [];
    const reading = this.outline?.complete ? "" : "Reading the log…";
    return make("div", "steps-and-log",
      panel("", "Steps", make("span", "muted", reading), make("div", { id: "steps" },
        listOr(steps, reading || "No step has started."))),
      this.log.view(connected && !this.#unanswered));
  }

  /**
   * @param {Job | undefined} listed What the front page knows of it.
   * @param {string} now @param {boolean} connected
   */
  view(listed, now, connected) {
    /** @type {Job} */
    const job = { id: this.id, name: "", pool: "", ...this.outline, ...listed };
    if (this.outline?.result) Object.assign(job, this.outline);
    const gpus = this.outline?.gpu_count ?? 0;
    const about = joined(job.repository, job.workflow, job.branch, job.actor, job.pool,
      gpus > 0 && `${gpus} ${gpus === 1 ? "GPU" : "GPUs"}`,
      job.accepted && `${job.ended ? "ran" : "age"} ${timeOf(job, now)}`,
      forgeWaitOf(job), job.ended && `ended ${new Date(job.ended).toLocaleString()}`);
    return make("div", { id: "job", key: this.id },
      make("div", "heading", make("a", { id: "back", href: "#" }, "← All jobs"),
        make("h2", { id: "job-title", tabIndex: -1 }, labelOf(job)), stateBadge(job)),
      make("p", "about muted", about),
      activityOf(job) && make("p", { id: "activity" }, activityOf(job)),
      this.#cause(job),
      this.#stepsAndLog(connected));
  }
}
