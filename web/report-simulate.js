// The file that `capsched simulate --html` writes: one configuration, or two side by side.
import {byId, h, patch} from "./dom.js";
import {HOUR, duration, number} from "./format.js";
import {card, empty, facts, named} from "./parts.js";
import {peakOf, resourceButtons, resourcesOf, shareCard, sharesLegend} from "./shares.js";

/**
 * @typedef {Record<string, number> & {path?: string}} Outcome As `simulate --json` has it.
 * @typedef {object} Run
 * @property {string} config
 * @property {{ended: number, queues: Outcome[], total: Outcome}} summary
 * @property {Shares} shares
 */

/** @type {{workload: string, runs: Run[]}} */
const simulation = JSON.parse(byId("data").textContent ?? "");

/** @type {[label: string, member: string, show: (value: number) => string][]} */
const FIGURES = [
  ["Jobs finished", "finished", number],
  ["Rejected", "rejected", number],
  ["Mean wait", "mean_wait", duration],
  ["95th percentile", "p95_wait", duration],
  ["CPU hours lost", "lost_cpu_seconds", (seconds) => number(seconds / HOUR)],
  ["Deadlines missed", "deadlines_missed", number],
];

/**
 * A queue with others below it has none.
 * @param {Run} run
 * @param {string} path
 */
function outcomeOf({summary}, path) {
  return path ? summary.queues.find((queue) => queue.path === path) : summary.total;
}

/**
 * With how each differs from the first run's.
 * @param {Outcome} result
 * @param {Outcome} [first]
 */
function outcomeFacts(result, first = result) {
  return facts(Object.fromEntries(FIGURES.map(([label, member, show]) => {
    const change = result[member] - first[member];
    return [label, [show(result[member]), " ", change !== 0 &&
      h("span.change", {}, `${change > 0 ? "+" : "−"}${show(Math.abs(change))}`)]];
  })));
}

/**
 * A queue in each run, on the same axes.
 * @param {string} path
 * @param {string} resource
 */
function queueRow(path, resource) {
  const {runs} = simulation;
  const queues = runs.map(({shares}) => shares.queues.find((queue) => queue.path === path));
  const top = Math.max(...queues.map((queue) => queue ? peakOf(queue, resource) : 0));
  const end = Math.max(1, ...runs.map(({summary}) => summary.ended));
  return h("div.runs", {"data-key": path}, runs.map((run, i) => {
    const [queue, result] = [queues[i], outcomeOf(run, path)];
    const title = [path || "All queues",
      runs.length > 1 && h("span.note", {}, " with ", named(run.config))];
    if (!queue) {
      return card(title, false, empty("This configuration has no such queue."));
    }
    const element = shareCard(run.shares, queue, resource, {title, top, end, isVirtual: true});
    element.append(result ? outcomeFacts(result, outcomeOf(runs[0], path)) : "");
    return element;
  }));
}

/** @param {string} resource */
function showSimulation(resource) {
  const {workload, runs} = simulation;
  const paths = new Set(runs.flatMap(({shares}) => shares.queues.map((queue) => queue.path)));
  const resources = new Set(runs.flatMap(({shares}) => resourcesOf(shares)));
  patch(byId("main"), [
    h("header.title", {}, h("h1", {}, "Simulation"), h("p.note", {}, named(workload),
      runs.map(({config, summary}) => [` · ${duration(summary.ended)} with `, named(config)]))),
    h("div.caption", {}, resourceButtons([...resources], resource, showSimulation), sharesLegend()),
    paths.size === 0 && h("div.card", {}, empty("No time passed in this simulation.")),
    [...paths].map((path) => queueRow(path, resource)),
    runs.some(({shares}) => shares.queues_left_out > 0) &&
      h("p.note", {}, "Some queues are left out. The summary without --html has all."),
  ]);
}

showSimulation("cpus");
