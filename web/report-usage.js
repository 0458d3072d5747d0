// The file that `capsched usage --html` writes.
import {byId, h, patch} from "./dom.js";
import {GIB, HOUR, count, number, period, sum} from "./format.js";
import {empty, named, tile} from "./parts.js";
import {resourceButtons, resourcesOf, shareCards, sharesLegend} from "./shares.js";
import {usageCards} from "./usage.js";

/** @type {{usage: Usage, shares?: Shares, filters: Record<string, string>}} */
const report = JSON.parse(byId("data").textContent ?? "");

/** @param {Account} total */
function totals({booked_seconds: booked, attempts, failures}) {
  const hours = (/** @type {number} */ seconds) =>
    [number(seconds / HOUR), h("small", {}, " booked")];
  return h("div.tiles", {},
    tile("CPU hours", hours(booked.cpus ?? 0)),
    tile("GiB hours", hours((booked.memory ?? 0) / GIB)),
    Boolean(booked.gpu) && tile("GPU hours", hours(booked.gpu ?? 0)),
    tile("Attempts", [number(attempts),
      h("small", {}, ` with ${count(sum(Object.values(failures)), "failure")}`)]));
}

/** @param {string} resource */
function showReport(resource) {
  const {usage, shares, filters} = report;
  const resources = ["cpus", "memory", "gpu"].filter((each) => each !== "gpu" ||
    usage.total.booked_seconds.gpu || shares && resourcesOf(shares).includes(each));
  const hasCharts = shares && shares.queues.length > 0;
  patch(byId("main"), [
    h("header.title", {}, h("h1", {}, "Usage"), h("p.note", {}, period(usage.since, usage.until),
      Object.entries(filters).map(([name, value]) => [` · ${name} `, named(value)]))),
    totals(usage.total),
    h("div.caption", {}, resourceButtons(resources, resource, showReport),
      hasCharts && sharesLegend()),
    hasCharts && Object.keys(filters).some((name) => name !== "queue") &&
      h("p.note", {}, "The charts are of whole queues. Only the figures follow the filters."),
    hasCharts ? shareCards(shares, resource) :
      h("div.card", {}, empty("The queues' use over this time is not on record.")),
    usageCards(usage, resource),
  ]);
}

showReport("cpus");
