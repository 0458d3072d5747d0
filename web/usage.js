// Waits, and use by queue and user, for the History view and for the report of `usage`.
import {h} from "./dom.js";
import {DAY, GIB, HOUR, duration, moment, number, percent, sum} from "./format.js";
import {badge, card, empty, meter, named, table} from "./parts.js";

/** @type {[label: string, below: number][]} */
const WAIT_CLASSES = [["Under 10s", 10], ["10s to 1min", 60], ["1 to 10min", 600],
  ["10min to 1h", HOUR], ["1 to 6h", 6 * HOUR], ["6h to 1d", DAY], ["Longer", Infinity]];
const WAIT_CLASSES_ALWAYS_SHOWN = 4;

/** @param {Account} total */
function waitBars({waits}) {
  const counts = WAIT_CLASSES.map(() => 0);
  for (const [seconds, tasks] of Object.entries(waits)) {
    counts[WAIT_CLASSES.findIndex(([, below]) => Number(seconds) < below)] += tasks;
  }
  return h("div", {}, counts.map((tasks, i) =>
    (i < WAIT_CLASSES_ALWAYS_SHOWN || sum(counts.slice(i)) > 0) &&
    h("div.gauge", {}, h("span", {}, WAIT_CLASSES[i][0]), meter(sum(counts), {own: tasks}),
      h("span", {}, `${number(tasks)} · ${percent(tasks / sum(counts))}`))));
}

/** @param {Usage} usage */
function waitsCard({total, queues}) {
  const rows = queues.filter((account) => account.median_wait !== undefined);
  return card("Waits", "From when a task could have started, had there been room",
    rows.length === 0 ? empty("No task started in this time.") : h("div.pair", {},
      waitBars(total),
      table([
        {title: "Queue", cell: (row) => row.queue},
        {title: "Median", kind: "number", cell: (row) => duration(row.median_wait ?? 0)},
        {title: "95th percentile", kind: "number", cell: (row) => duration(row.p95_wait ?? 0)},
        {title: "Deadlines met", kind: "number", cell: (row) => number(row.deadlines_met)},
        {title: "Missed", kind: "number", cell: (row) =>
          row.deadlines_missed > 0 ? badge("bad", number(row.deadlines_missed)) : "0"},
      ], rows, (row) => row.queue ?? "")));
}

/** @param {Usage} usage @param {string} resource @param {Child} aside */
function accountsCard({total, accounts}, resource, aside) {
  /** @param {Amounts} seconds @param {string} name */
  const hours = (seconds, name) => (seconds[name] ?? 0) / HOUR / (name === "memory" ? GIB : 1);
  const all = (/** @type {Account} */ account) =>
    hours(account.booked_seconds, resource) + hours(account.outside_seconds, resource);
  const rows = [...accounts].sort((a, b) => all(b) - all(a));
  const unit = resource === "memory" ? "GiB" : resource === "gpu" ? "GPU" : "CPU";
  const hasUsers = rows.some((row) => row.user ?? row.unit);
  const hasQueues = rows.some((row) => row.queue);
  const title = hasUsers && hasQueues ? "Use by queue and user" :
    hasUsers ? "Use by user" : hasQueues ? "Use by queue" : "Use";
  return card(title, aside, rows.length === 0 ? empty("No task ran in this time.") : table([
    hasUsers && {title: "User", cell: (row) => named(row.user ?? row.unit ?? "")},
    (hasQueues || !hasUsers) &&
      {title: "Queue", cell: (row) => row.queue ?? (hasQueues ? "(none)" : "(all)")},
    {title: "Share", kind: "wide", cell: (row) => h("div.gauge.bare", {},
      meter(all(total), {own: hours(row.booked_seconds, resource),
        outside: hours(row.outside_seconds, resource)}),
      h("span", {}, percent(all(row) / (all(total) || 1))))},
    {title: `Booked ${unit} h`, kind: "number",
      cell: (row) => number(hours(row.booked_seconds, resource))},
    resource === "cpus" && {title: "Used CPU h", kind: "number",
      cell: (row) => row.cpu_seconds === undefined ? "–" : number(row.cpu_seconds / HOUR)},
    hours(total.outside_seconds, resource) > 0 && {title: `Outside ${unit} h`, kind: "number",
      cell: (row) => number(hours(row.outside_seconds, resource))},
    {title: "Attempts", kind: "number", cell: (row) => number(row.attempts)},
    {title: "Failed", kind: "number", cell: (row) => number(sum(Object.values(row.failures)))},
    {title: "Reclaimed", kind: "number", cell: (row) => number(row.reclaimed_attempts)},
  ], rows, (row) => JSON.stringify([row.queue, row.user, row.unit])));
}

/** @param {Usage} usage @param {string} resource @param {Child} [download] */
export function usageCards(usage, resource, download) {
  return [
    waitsCard(usage),
    accountsCard(usage, resource, download),
    usage.since < (usage.kept_since ?? 0) && h("p.note", {}, "These figures may be too low: jobs " +
      `that ended before ${moment(usage.kept_since ?? 0)} have been deleted.`),
  ];
}
