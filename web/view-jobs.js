// Finding jobs.
import {button, changed, jobLink, now, url} from "./api.js";
import {h} from "./dom.js";
import {duration, number, request, sum} from "./format.js";
import {badge, empty, named, table, time, whenAnswered} from "./parts.js";

const JOBS_ON_A_PAGE = 50;
// The agent counts no further.
const JOBS_COUNTED = 10000;
const FILTERS = ["search", "user", "queue", "state"];
const STATES = ["unfinished", "waiting", "held", "running", "suspended", "succeeded", "failed",
  "cancelled"];
const ORDERS = ["id", "name", "state", "user", "queue", "started", "ended"];
const LATEST_FIRST = ["id", "started", "ended"];

/**
 * `sort` is a column's name, after "-" if it descends.
 * @param {Place} place
 */
function orderOf(place) {
  const sort = place.query.get("sort") ?? "-id";
  const order = sort.replace(/^-/, "");
  return ORDERS.includes(order) ? {order, isDescending: sort !== order} :
    {order: "id", isDescending: true};
}

/**
 * From 1.
 * @param {Place} place
 */
function pageOf(place) {
  const page = Math.floor(Number(place.query.get("page"))) || 1;
  return Math.min(Math.max(page, 1), JOBS_COUNTED / JOBS_ON_A_PAGE);
}

/** @param {Place} place @param {string} name @param {string} label @param {string} hint */
function field(place, name, label, hint) {
  return h(`label.${name}`, {}, label, h("input", {
    name, type: "search", value: place.query.get(name) ?? "", placeholder: hint, maxlength: "200",
    autocomplete: "off", autocapitalize: "off", spellcheck: "false",
  }));
}

/** @param {Place} place @param {string} name @param {string} label @param {string[]} values */
function menu(place, name, label, values) {
  const chosen = place.query.get(name) ?? "";
  return h("label", {}, label, h("select", {name}, [...new Set(["", ...values, chosen])].map(
    (value) => h("option", {value, selected: value === chosen}, value || "Any"))));
}

/** @param {Place} place @param {string} name @param {string} title */
function sortable(place, name, title) {
  const {order, isDescending} = orderOf(place);
  const willDescend = order === name ? !isDescending : LATEST_FIRST.includes(name);
  return {
    title,
    sorted: order !== name ? undefined : isDescending ? "descending" : "ascending",
    heading: h("a", {href: changed(place, {sort: `${willDescend ? "-" : ""}${name}`, page: null})},
      title),
  };
}

/** @param {Job} job */
function progress({array, task_counts: counts}) {
  const ended = sum(["succeeded", "failed", "cancelled"].map((state) => counts[state] ?? 0));
  return array ? `${number(ended)} of ${number(sum(Object.values(counts)))} ended` : "";
}

/** @param {Place} place @param {Job[]} jobs */
function jobsTable(place, jobs) {
  /** @param {"user" | "queue"} name */
  const filterLink = (name) => (/** @type {Job} */ job) =>
    h("a.quiet", {href: changed(place, {[name]: job[name], page: null})}, named(job[name]));
  return h("div.jobs", {}, table([
    {...sortable(place, "id", "Job"), cell: (job) => jobLink(job.id, String(job.id))},
    {...sortable(place, "name", "Name"), kind: "name", cell: (job) => [
      h("a.quiet", {href: `#/jobs/${job.id}`, tabindex: "-1"}, named(job.name)), " ",
      h("span.note", {}, progress(job))]},
    {...sortable(place, "state", "State"), kind: "state", cell: (job) => badge(job.state)},
    {...sortable(place, "user", "User"), cell: filterLink("user")},
    {...sortable(place, "queue", "Queue"), cell: filterLink("queue")},
    {title: "Each task", cell: (job) => request(job.request)},
    {title: "Waited", kind: "number",
      cell: (job) => duration(Math.floor((job.started ?? job.ended ?? now()) - job.submitted))},
    {...sortable(place, "started", "Started"), kind: "number",
      cell: (job) => job.started !== undefined && time(job.started)},
    {...sortable(place, "ended", "Ended"), kind: "number",
      cell: (job) => job.ended !== undefined && time(job.ended)},
  ], jobs, (job) => String(job.id)));
}

/** @param {Place} place @param {{jobs: Job[], total: number}} data */
function results(place, {jobs, total}) {
  const page = pageOf(place);
  if (jobs.length === 0) {
    return page > 1 ?
      empty("There are not that many jobs.",
        h("a", {href: changed(place, {page: null})}, "Go to the first page")) :
      FILTERS.some((name) => place.query.has(name)) ?
        empty("No job matches.", h("a", {href: "#/jobs"}, "Clear the filters")) :
        empty("There are no jobs yet.",
          ["Submit one with ", h("code", {}, "capsched submit -- COMMAND"), "."]);
  }
  const skipped = (page - 1) * JOBS_ON_A_PAGE;
  const counted = Math.min(total, JOBS_COUNTED);
  return [
    jobsTable(place, jobs),
    h("footer", {},
      h("span.note", {}, `${number(skipped + 1)} to ${number(skipped + jobs.length)} of ` +
        `${total > counted ? "more than " : ""}${number(counted)}`),
      button("Previous", page > 1 && changed(place, {page: page > 2 ? page - 1 : null})),
      button("Next", skipped + jobs.length < counted && changed(place, {page: page + 1}))),
  ];
}

/** @type {View} */
export const jobsView = {
  title: () => "Jobs",
  routes(place) {
    const {order, isDescending} = orderOf(place);
    const [search, user, queue, state] = FILTERS.map((name) => place.query.get(name)?.trim());
    const values = {
      search, user, queue, order,
      state: state === "unfinished" ? null : state,
      all: Number(!state),
      descending: Number(isDescending),
      offset: (pageOf(place) - 1) * JOBS_ON_A_PAGE,
    };
    return {
      jobs: {url: url("api/jobs", values), everySeconds: 3},
      now: {url: "api/now", everySeconds: 60},
    };
  },
  render(place, answers) {
    /** @type {Queue[]} */
    const queues = answers.now.data?.queues ?? [];
    return [
      h("h1.unseen", {}, "Jobs"),
      h("div.filters", {"role": "search", "data-key": "filters"},
        field(place, "search", "Search", "Name or id"),
        menu(place, "state", "State", STATES),
        menu(place, "queue", "Queue", queues.map((queue) => queue.path)),
        field(place, "user", "User", "Any")),
      whenAnswered(answers.jobs, (data) => h("section.card", {}, results(place, data))),
    ];
  },
};
