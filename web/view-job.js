// One job: why it waits, what has happened to it, and what it used of its request.
import {button, changed, jobLink, now, url} from "./api.js";
import {h} from "./dom.js";
import {amount, count, duration, number, outcome, request, sum} from "./format.js";
import {badge, card, empty, facts, legend, meter, named, table, time, whenAnswered}
  from "./parts.js";

const LANES_SHOWN = 12;
const EVENTS_SHOWN = 15;

/**
 * In place of the agent's own sentences, which may name a path.
 * @type {Record<string, string | undefined>}
 */
const REASONS = {
  "missing": "Something that it needs to start is missing for now.",
  "no-node": "No active node can take it.",
};

/** @type {Record<string, string | undefined>} */
const RECLAIM_STEPS = {
  "warned": "was warned to make room",
  "spared": "was spared, since its room was no longer needed",
  "killed": "was killed to make room",
  "paused": "was frozen to make room",
  "paged-out": "had its memory moved to swap",
  "continued": "went on",
};

/** @param {Place} place */
function idOf(place) {
  return place.path.split("/")[1];
}

/**
 * What the agent puts in backquotes is a command.
 * @param {string} text
 */
function sentence(text) {
  return text.split("`").map((part, i) => i % 2 === 1 ? h("code", {}, part) : part);
}

/** @param {Job} job @param {Why} why */
function whyCard(job, {reason, sentences, estimate, deadline}) {
  const lines = sentences ?? [`${REASONS[reason] ?? ""} \`capsched why ${job.id}\` says more.`];
  return !["running", "succeeded", "failed", "cancelled"].includes(reason) &&
    card(job.state === "running" ? "Why the rest waits" : "Why it waits",
      deadline && deadline > now() ?
        badge("waiting", `Deadline in ${duration(Math.ceil(deadline - now()))}`) :
        estimate && ["May start at about ", time(estimate.start)],
      h("ul.why", {}, lines.map((line) => h("li", {}, sentence(line)))));
}

/** @param {Job} job */
function summary(job) {
  return h("section.card", {"data-key": "summary"}, facts({
    "User": h("a", {href: url("#/jobs", {user: job.user})}, named(job.user)),
    "Queue": h("a", {href: url("#/jobs", {queue: job.queue})}, job.queue),
    [job.array ? "Each task" : "Request"]: request(job.request),
    "Time limit": job.time_limit ? duration(job.time_limit) : "None",
    "Tasks": job.array && Object.entries(job.task_counts).filter(([, tasks]) => tasks > 0)
      .map(([state, tasks]) => `${number(tasks)} ${state}`).join(", "),
    "Submitted": time(job.submitted, true),
    "Started": job.started !== undefined && time(job.started, true),
    "Ended": job.ended !== undefined && time(job.ended, true),
  }));
}

/** @param {JobEvent} event @returns {Child} */
function describe(event) {
  const {kind, task, attempt = 1, deadline_margin: margin} = event;
  const subject = task === undefined ? "It" : `Task ${task}`;
  if (kind === "submitted") {
    return "It was submitted.";
  }
  if (kind === "ended" && event.attempt === undefined) {
    return "The job ended.";
  }
  if (kind === "started") {
    return `${subject} started${attempt > 1 ? " again" : ""} on ${event.node}` +
      `${event.borrowed ? ", with borrowed room" : ""}${margin === undefined ? "" :
        `, ${duration(Math.abs(margin))} ${margin < 0 ? "after" : "before"} its deadline`}.`;
  }
  return [`${subject} ${kind === "ended" ? outcome(event) : RECLAIM_STEPS[kind] ?? `was ${kind}`}`,
    event.for_job !== undefined && [" for ", jobLink(event.for_job, `job ${event.for_job}`)],
    event.for_queue && ` of queue ${event.for_queue}`,
    kind !== "ended" && event.reason === "node-pressure" && ", since its node was short of memory",
    event.by && [" by ", named(event.by)], event.detail && ` (${event.detail})`, "."];
}

/**
 * The spells in which an attempt was frozen.
 * @param {Job} job
 * @param {Task} task
 * @param {Attempt} attempt
 * @param {number} end
 */
function pausesOf(job, task, attempt, end) {
  /** @type {[number, number][]} */
  const pauses = [];
  /** @type {Set<string>} */
  const causes = new Set();
  for (const {kind, time: at, task: index = task.index} of job.timeline ?? []) {
    if (index !== task.index || at < attempt.started || at > end) {
      continue;
    }
    if (kind === "paused" || kind === "suspended") {
      if (causes.size === 0) {
        pauses.push([at, end]);
      }
      causes.add(kind);
    } else if (kind === "continued" || kind === "resumed") {
      if (causes.delete(kind === "continued" ? "paused" : "suspended") && causes.size === 0) {
        pauses[pauses.length - 1][1] = at;
      }
    }
  }
  return pauses;
}

/**
 * The same as the list of events below it, at a glance.
 * @param {Job} job
 * @param {Task[]} tasks
 */
function lanes(job, tasks) {
  const end = Math.max(job.ended ?? now(), job.submitted + 0.001);
  const percentAt = (/** @type {number} */ at) =>
    100 * (Math.min(at, end) - job.submitted) / (end - job.submitted);
  /** @param {string} kind @param {number} from @param {number} to */
  const spell = (kind, from, to) => h(`span.${kind}`,
    {style: `left: ${percentAt(from)}%; width: ${percentAt(to) - percentAt(from)}%`});
  return h("div.lanes", {"aria-hidden": "true"}, tasks.slice(0, LANES_SHOWN).map((task) => {
    const last = task.attempts[task.attempts.length - 1];
    const isOver = ["succeeded", "failed"].includes(task.state) || last.reason === "cancelled";
    return [
      h("span.note", {}, job.array && `Task ${task.index}`),
      h("div.lane", {},
        spell("queued", job.submitted, isOver && last.ended ? last.ended : end),
        task.attempts.map((attempt) => [
          spell(attempt.borrowed ? "borrowed" : "own", attempt.started, attempt.ended ?? end),
          pausesOf(job, task, attempt, attempt.ended ?? end).map(
            ([from, to]) => spell("frozen", from, to)),
          attempt.reason === "reclaimed" && spell("reclaim", attempt.ended ?? end, 0),
        ])),
    ];
  }), h("span"), h("p.note.ends", {}, time(job.submitted, true),
    job.ended ? time(job.ended, true) : h("span", {}, "now")));
}

/** @param {Job} job @param {Task[]} tasks Those that have started. */
function timelineCard(job, tasks) {
  const events = job.timeline ?? [];
  const list = (/** @type {JobEvent[]} */ some) => h("ol.events", {},
    some.map((event) => h("li", {}, time(event.time, true), h("span", {}, describe(event)))));
  const earlier = events.slice(0, -EVENTS_SHOWN);
  return card("Timeline",
    tasks.length > 0 && legend({queued: "Waiting", own: "Running", borrowed: "Borrowing",
      frozen: "Frozen", reclaim: "Reclaimed"}),
    tasks.length > 0 && lanes(job, tasks),
    Boolean(job.timeline_left_out) &&
      h("p.note", {}, `The first ${count(job.timeline_left_out ?? 0, "event")} are left out.`),
    earlier.length > 0 &&
      h("details", {}, h("summary", {}, count(earlier.length, "earlier event")), list(earlier)),
    list(events.slice(-EVENTS_SHOWN)));
}

/**
 * @param {number | undefined} used
 * @param {number | undefined} whole
 * @param {(value: number) => string} show
 */
function against(used, whole, show) {
  if (used === undefined) {
    return h("span.note", {}, "Not measured");
  }
  return h("div.share", {},
    h("p", {}, h("strong", {}, show(used)), whole ? h("span.note", {}, ` of ${show(whole)}`) : ""),
    whole ? meter(whole, {own: used}) : "");
}

/** @param {Attempt} attempt */
function workedSeconds({started, ended = now(), suspended_seconds: paused}) {
  return Math.max(ended - started - paused, 0);
}

/** @param {Job} job @param {Task[]} tasks */
function useCard(job, tasks) {
  const rows = tasks.flatMap(({index, state, attempts}) =>
    attempts.map((attempt) => ({...attempt, index, state})));
  return card("Use against the request", false, table([
    {title: "Attempt", cell: (row) => [
      job.array ? `Task ${row.index}, attempt ${row.attempt}` : `Attempt ${row.attempt}`,
      h("p.note", {}, `${row.ended ? outcome(row) : row.state} · ${row.node}`)]},
    {title: "Average CPUs", kind: "wide", cell: (row) => against(
      row.cpu_seconds && row.cpu_seconds / Math.max(workedSeconds(row), 0.001),
      row.resources.cpus, number)},
    {title: "Peak memory", kind: "wide", cell: (row) => against(
      row.peak_memory_without_cache ?? row.peak_memory ?? row.memory, row.resources.memory,
      (bytes) => amount("memory", bytes))},
    {title: "Time", kind: "wide",
      cell: (row) => against(workedSeconds(row), row.time_limit, duration)},
  ], rows, (row) => `${row.index}.${row.attempt}`));
}

/** @param {Place} place @param {{job: Job, why?: Why, next_task?: number}} data */
function jobPage(place, {job, why, next_task: next}) {
  const tasks = (job.tasks ?? []).filter((task) => task.attempts.length > 0);
  const isPaged = next !== undefined || place.query.has("from");
  const indices = (job.tasks ?? []).map((task) => task.index);
  return [
    h("header.title", {}, h("h1", {}, h("span.note", {}, `Job ${job.id} `), named(job.name)),
      badge(job.state),
      job.state === "failed" && job.reason && h("span", {}, `${job.array ? "A task" : "It"} ${
        outcome(job.array ? job : tasks[0]?.attempts.slice(-1)[0] ?? job)}.`)),
    summary(job),
    why && whyCard(job, why),
    isPaged && h("div.toolbar", {"data-key": "pages"},
      h("span.note", {}, `Below are tasks ${indices[0] ?? "none"} to ${indices.pop() ?? "none"}, ` +
        `of ${number(sum(Object.values(job.task_counts)))}.`),
      button("First tasks", place.query.has("from") && changed(place, {from: null})),
      button("Next tasks", next !== undefined && changed(place, {from: next}))),
    timelineCard(job, tasks),
    tasks.length > 0 ? useCard(job, tasks) :
      card("Use against the request", false, empty("Nothing of it has run.")),
  ];
}

/** @type {View} */
export const jobView = {
  title: (place) => `Job ${idOf(place)}`,
  routes: (place) => ({job: {
    url: url("api/job", {id: idOf(place), first_task: place.query.get("from")}),
    everySeconds: 2,
  }}),
  render: (place, answers) => answers.job.error?.status === 404 ?
    h("div.card", {}, empty(`There is no job ${idOf(place)} on record.`,
      h("a", {href: "#/jobs"}, "Search the jobs"))) :
    whenAnswered(answers.job, (data) => jobPage(place, data)),
};
