// Keeps the page up to date for as long as someone can see it. The address says what it shows.
/** @import { Job, KeptCache, Past, Status } from "./api.js" */
import { ask, forgetToken, hasToken, keepToken, Refusal } from "./api.js";
import { gpuCards } from "./gpus.js";
import { JobView } from "./job.js";
import { jobList, keyOf, latestFailures } from "./jobs.js";
import { addressOf, badge, joined, make } from "./parts.js";
import { render } from "./preact/preact.mjs";
import { figures, hitRates, keptCaches, repositoryShares } from "./sums.js";
import { timeline } from "./timeline.js";

/** A connection that is cut may give no error for minutes. */
const PATIENCE = 4000;

/** @type {Status | null} */
let status = null;
/** @type {Past} */
let past = { count: 0, jobs: [], repositories: [], caches: {} };
/** @type {Job[]} */
let failures = [];
/** @type {KeptCache[]} */
let caches = [];
let pastKey = "";
let pastProblem = "";
let connectionProblem = "";
let tokenProblem = "";
let minutes = 60;
let filter = "";
/** @type {JobView | null} */
let chosen = null;
/** Where the reader was on the front page, to return there. */
let left = { scroll: 0, focus: document.activeElement };
/** Ends the present pause. */
let wake = () => {};

/** Those that run, those that wait, and then those that have ended. @param {Status} status */
function allJobs(status) {
  const ended = new Set(past.jobs.map(keyOf));
  const present = status.jobs.filter((job) => !ended.has(keyOf(job)));
  /** @param {Job} job */
  const waits = (job) => Number(job.state === "waiting");
  return [...present.sort((one, other) => waits(one) - waits(other)), ...past.jobs];
}

function header() {
  const forges = status?.forges.map((forge) => badge(forge.state, `${forge.forge} ${forge.state}`));
  const pause = status?.drained ? "drained" : "paused";
  const states = status && [forges, badge(status.paused ? pause : status.state)];
  return make("header", "",
    make("img", { src: "icon.svg", alt: "", width: 32, height: 32 }),
    make("h1", "", status?.name ?? "gpu-runner"),
    status && make("span", "muted",
      joined(`gpu-runner ${status.version}`, status.simulated && "simulated machine")),
    make("span", { id: "states" }, connectionProblem ? badge("offline", "no answer") : states));
}

function notices() {
  const forges = status?.forges ?? [];
  const texts = [
    connectionProblem,
    status?.paused && `This node takes no jobs: ${status.paused}`,
    ...forges.flatMap((forge) =>
      [forge.detail, ...forge.warnings].map((text) => text && `${forge.url}: ${text}`)),
    status && pastProblem,
  ];
  return make("div", { id: "notices", role: "status" },
    texts.filter(Boolean).map((text) => make("p", "", text)));
}

function signIn() {
  /** @param {Event} event */
  const onSubmit = (event) => {
    event.preventDefault();
    keepToken(/** @type {HTMLInputElement} */ (document.getElementById("token")).value);
    tokenProblem = "";
    draw();
    wake();
  };
  return make("form", { id: "sign-in", class: "panel", onSubmit },
    make("h2", "", "This page needs the node's token"),
    make("p", "muted", "Open the link that ", make("code", "", "sudo gpu-runner web"),
      " prints, or paste that link or its token here."),
    make("div", "spread",
      make("input", { id: "token", type: "password", "aria-label": "Token", autocomplete: "off",
        required: true }),
      make("button", "", "Open")),
    make("p", { role: "alert" }, tokenProblem));
}

/** @param {Status} status @param {Job[]} jobs */
function frontPage(status, jobs) {
  const full = status.full_pools ?? [];
  return make("div", { id: "front", hidden: chosen !== null },
    latestFailures(failures, status.time),
    figures(status, past),
    gpuCards(status),
    full.length > 0 && make("p", { id: "full-pools" }, make("strong", "", "No room in "),
      `${full.join(", ")}. Further jobs for ${full.length > 1 ? "these pools" : "this pool"} `,
      "wait on the forge, where this node does not see them."),
    jobList(jobs, status.time, filter, (text) => {
      filter = text;
      draw();
    }),
    timeline(status, jobs, minutes, (period) => {
      minutes = period;
      wake();
    }),
    repositoryShares(past),
    hitRates(past),
    keptCaches(caches));
}

function draw() {
  const jobs = status ? allJobs(status) : [];
  const focused = document.activeElement;
  const listed = [...jobs, ...failures].find((job) => job.id === chosen?.id);
  document.title = joined(chosen && `#${chosen.id}`, status?.name, "gpu-runner");
  render([
    header(),
    notices(),
    make("main", "", status
      ? [frontPage(status, jobs), chosen?.view(listed, status.time, !connectionProblem)]
      : (!hasToken() || document.getElementById("sign-in")) && signIn()),
  ], /** @type {HTMLElement} */ (document.getElementById("page")));
  // A row that moves, as when its job ends, would lose the focus.
  if (focused instanceof HTMLElement && document.activeElement === document.body) {
    focused.focus({ preventScroll: true });
  }
}

/** @param {string} id */
function openJob(id) {
  /** @type {JobView} */
  const view = new JobView(id, () => chosen === view && draw());
  return view;
}

function followAddress() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const id = fragment.get("job");
  if (fragment.has("token")) {
    keepToken(location.hash);
    history.replaceState(null, "", id ? addressOf(id) : location.pathname);
  }
  if (id === (chosen?.id ?? null)) return;
  if (!chosen) left = { scroll: scrollY, focus: document.activeElement };
  chosen = id ? openJob(id) : null;
  draw();
  scrollTo(0, chosen ? 0 : left.scroll);
  const focus = chosen ? document.getElementById("job-title") : left.focus;
  if (focus instanceof HTMLElement) focus.focus({ preventScroll: true });
}

/**
 * The history is asked again when the jobs have changed, and every ten seconds.
 * @param {Status} status
 */
async function updatePast(status) {
  const key = [minutes, Math.floor(Date.now() / 10000), ...status.jobs.map(keyOf)];
  if (key.join() === pastKey) return;
  try {
    caches = await ask("caches");
    past = await ask("history", { minutes });
    failures = await ask("failures");
    const cut = past.count > past.jobs.length;
    pastProblem = cut ? `The page has only the newest ${past.jobs.length} jobs of the period.` : "";
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    pastProblem = error.message;
  }
  pastKey = key.join();
}

async function update() {
  /** @type {Status} */
  const latest = await ask("status");
  await updatePast(latest);
  [status, connectionProblem] = [latest, ""];
  draw();
  chosen?.refresh();
}

/** @param {unknown} error */
function showProblem(error) {
  if (error instanceof Refusal && error.status === 401) {
    forgetToken();
    chosen &&= openJob(chosen.id);
    [status, connectionProblem, pastKey] = [null, "", ""];
    tokenProblem = "The node does not accept this token. Unless web.token_file is set, each " +
      "start or reload of the daemon makes a new one.";
  } else {
    const detail = error instanceof Refusal ? ` ${error.message}` : "";
    connectionProblem = `The daemon does not answer, so this may be out of date.${detail}`;
  }
  draw();
}

history.scrollRestoration = "manual";
document.addEventListener("visibilitychange", () => wake());
addEventListener("hashchange", () => {
  followAddress();
  if (status) chosen?.refresh();
  else wake();
});

followAddress();
draw();
for (;;) {
  // Made first, so that a wish that comes during the update is not lost.
  const woken = new Promise((resolve) => (wake = () => resolve(null)));
  if (!document.hidden && (status || hasToken())) {
    const timer = setTimeout(showProblem, PATIENCE);
    await update().catch(showProblem);
    clearTimeout(timer);
  }
  setTimeout(wake, 1000);
  await woken;
}
