// What each queue had of its guarantee, how long tasks waited, and who used what.
import {button, changed, choices, now, url} from "./api.js";
import {h} from "./dom.js";
import {DAY, HOUR, period, resourceTitle} from "./format.js";
import {empty, time, whenAnswered} from "./parts.js";
import {blankSteps, resourcesOf, shareCards, sharesLegend} from "./shares.js";
import {usageCards} from "./usage.js";

const PERIODS = [
  {name: "hour", title: "Hour", seconds: HOUR},
  {name: "day", title: "Day", seconds: DAY},
  {name: "week", title: "Week", seconds: 7 * DAY},
  {name: "90d", title: "90 days", seconds: 90 * DAY},
];

/**
 * Without `until`, the period ends now and moves on.
 * @param {Place} place
 */
function choiceOf({query}) {
  const until = Math.floor(Number(query.get("until")));
  return {
    seconds: PERIODS.find(({name}) => name === query.get("period"))?.seconds ?? DAY,
    until: until > 0 && until < 2 ** 33 ? until : undefined,
    queue: query.get("queue"),
  };
}

/** @param {Place} place @param {string[]} resources @param {string} resource */
function toolbar(place, resources, resource) {
  const {seconds, until, queue} = choiceOf(place);
  const end = until ?? 60 * Math.ceil(now() / 60);
  return [
    h("div.toolbar", {"data-key": "toolbar"},
      choices("Period", PERIODS.map((each) =>
        [each.title, changed(place, {period: each.name}), each.seconds === seconds])),
      choices("Resource", resources.map((each) =>
        [resourceTitle(each), changed(place, {resource: each}), each === resource])),
      h("span.steps", {},
        button("Earlier", changed(place, {until: end - seconds})),
        button("Later", until !== undefined &&
          changed(place, {until: until + seconds < now() - 60 ? until + seconds : null})))),
    h("div.caption", {"data-key": "caption"},
      h("p.note", {}, period((until ?? now()) - seconds, until ?? now()),
        queue && [` · Queue ${queue} · `,
          h("a", {href: changed(place, {queue: null})}, "Show all queues")]),
      sharesLegend()),
  ];
}

/**
 * Explains charts that are shorter than the period.
 * @param {Place} place
 * @param {Shares} shares
 */
function lateStart(place, shares) {
  const {start, step, points} = shares;
  const first = blankSteps(shares);
  const shorter = PERIODS.find(({seconds}) => seconds >= (points - first) * step);
  return first > 0 && h("p.note", {},
    "Nothing of this period is on record before ", time(start + first * step), ". ",
    shorter && shorter.seconds < choiceOf(place).seconds &&
      h("a", {href: changed(place, {period: shorter.name})}, `See the last ${shorter.name}`));
}

/** @type {View} */
export const historyView = {
  title: () => "History",
  routes(place) {
    const choice = choiceOf(place);
    // The sums of a long period change slowly and cost most, so they are seldom asked for.
    return {
      shares: {url: url("api/history", choice), everySeconds: choice.seconds > HOUR ? 60 : 10},
      usage: {url: url("api/usage", choice), everySeconds: choice.seconds / 120},
    };
  },
  render(place, answers) {
    const resources = answers.shares.data ? resourcesOf(answers.shares.data) : ["cpus", "memory"];
    const resource = resources.find((each) => each === place.query.get("resource")) ?? "cpus";
    const download = h("a.button",
      {href: url("usage.csv", choiceOf(place)), download: "capsched-usage.csv"}, "Download CSV");
    return [
      h("h1.unseen", {}, "History"),
      toolbar(place, resources, resource),
      whenAnswered(answers.shares, (/** @type {Shares} */ shares) => shares.queues.length === 0 ?
        h("div.card", {}, empty("Nothing is on record for this time.",
          "The agent records each queue's use while it runs.")) :
        [lateStart(place, shares), shareCards(shares, resource,
          (path) => h("a.quiet", {href: changed(place, {queue: path})}, path))]),
      whenAnswered(answers.usage, (usage) => usageCards(usage, resource, download)),
    ];
  },
};
