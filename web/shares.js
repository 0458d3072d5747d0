// Each queue's use against its guarantee, for the History view and for both reports.
import {useChart} from "./charts.js";
import {h} from "./dom.js";
import {amount, count, percent, resourceTitle, sum} from "./format.js";
import {badge, card, legend} from "./parts.js";

const STEPS_SHOWN_MIN = 8;

/**
 * The steps before the record begins, if they are most of the period. The charts leave them out.
 * @param {Shares} shares
 */
export function blankSteps({points, queues}) {
  const first = queues[0].recorded.findIndex((seconds) => seconds > 0);
  return first > points / 2 ? first : 0;
}

/**
 * Those that have a curve.
 * @param {Shares} shares
 */
export function resourcesOf(shares) {
  return ["cpus", "memory", "gpu"].filter((resource) => resource === "cpus" ||
    shares.queues.some((queue) => queue.guaranteed[resource] || queue.used[resource]));
}

/**
 * Null where nothing is on record.
 * @param {QueueHistory} queue
 * @param {Curves} curves
 * @param {string} resource
 */
function curveOf(queue, curves, resource) {
  return queue.recorded.map((seconds, i) => seconds > 0 ? curves[resource]?.[i] ?? 0 : null);
}

/**
 * Amount times seconds.
 * @param {QueueHistory} queue
 * @param {Curves} curves
 * @param {string} resource
 */
function integral(queue, curves, resource) {
  return sum(queue.recorded.map((seconds, i) => seconds * (curves[resource]?.[i] ?? 0)));
}

/**
 * The highest that a queue's chart reaches.
 * @param {QueueHistory} queue
 * @param {string} resource
 */
export function peakOf({recorded, guaranteed, used, outside}, resource) {
  return Math.max(0, ...recorded.map((_, i) => Math.max(guaranteed[resource]?.[i] ?? 0,
    (used[resource]?.[i] ?? 0) + (outside[resource]?.[i] ?? 0))));
}

/** @param {Shares} shares @param {QueueHistory} queue @param {string} resource */
function verdict(shares, queue, resource) {
  const had = integral(queue, queue.used, resource) + integral(queue, queue.outside, resource);
  const guaranteed = integral(queue, queue.guaranteed, resource);
  const whole = shares.queues.find(({path}) => path === "");
  const capacity = whole ? integral(whole, whole.guaranteed, resource) : 0;
  if (capacity === 0) {
    const seconds = sum(queue.recorded) || 1;
    return ["Had ", h("strong", {}, amount(resource, had / seconds)),
      ` on average, and was guaranteed ${amount(resource, guaranteed / seconds)}`];
  }
  return queue === whole ? [h("strong", {}, percent(had / capacity)), " in use on average"] :
    ["Had ", h("strong", {}, percent(had / capacity)),
      ` of the whole, and was guaranteed ${percent(guaranteed / capacity)}`];
}

export function sharesLegend() {
  return legend({own: "Guaranteed tasks", borrowed: "Borrowed tasks", outside: "Outside capsched",
    dashes: "Guarantee", reclaim: "Reclaim", missed: "Missed deadline"});
}

/**
 * @param {Shares} shares
 * @param {QueueHistory} queue
 * @param {string} resource
 * @param {{title?: Child, top?: number, end?: number, isVirtual?: boolean}} options
 */
export function shareCard(shares, queue, resource, options = {}) {
  const {start, step} = shares;
  const name = queue.path || "All queues";
  const reclaims = queue.reclaims.map((stopped, i) => stopped + queue.suspensions[i]);
  const missed = queue.missed_deadlines;
  const element = card(options.title ?? name, [
    sum(reclaims) > 0 && h("span", {}, count(sum(reclaims), "reclaim")),
    sum(missed) > 0 && badge("bad", count(sum(missed), "missed deadline")),
  ], h("p.verdict", {}, verdict(shares, queue, resource)), useChart({
    resource, start, step, reclaims, missed,
    from: start + step * Math.min(blankSteps(shares), Math.max(shares.points - STEPS_SHOWN_MIN, 0)),
    end: options.end ?? Math.max(Math.min(start + shares.points * step, shares.now), start + 1),
    top: options.top ?? peakOf(queue, resource),
    isVirtual: options.isVirtual ?? false,
    limitName: queue.path ? "guaranteed" : "capacity",
    curves: {
      used: curveOf(queue, queue.used, resource),
      borrowed: curveOf(queue, queue.borrowed, resource),
      outside: curveOf(queue, queue.outside, resource),
      waiting: curveOf(queue, queue.waiting, resource),
      limit: curveOf(queue, queue.guaranteed, resource),
    },
  }, `${resourceTitle(resource)} of ${name} over time`));
  element.dataset.key = name;
  return element;
}

/** @param {Shares} shares @param {string} resource @param {(path: string) => Child} [title] */
export function shareCards(shares, resource, title) {
  return [
    h("div.charts", {"data-key": "charts"}, shares.queues.map((queue) =>
      shareCard(shares, queue, resource, {title: queue.path ? title?.(queue.path) : undefined}))),
    shares.queues_left_out > 0 && h("p.note", {},
      `Left out: ${count(shares.queues_left_out, "queue")}. Choose a queue to see those below it.`),
  ];
}

/**
 * In a report, which has no address to keep the choice in.
 * @param {string[]} resources
 * @param {string} chosen
 * @param {(resource: string) => void} choose
 */
export function resourceButtons(resources, chosen, choose) {
  return h("div.choices", {"role": "group", "aria-label": "Resource"}, resources.map((resource) => {
    const element = h("button", {"aria-pressed": String(resource === chosen)},
      resourceTitle(resource));
    element.addEventListener("click", () => choose(resource));
    return element;
  }));
}
