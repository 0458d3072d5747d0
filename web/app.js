// Chooses the view by the address, keeps its answers fresh, and says when they cannot be.
import {ask, changed, now} from "./api.js";
import {byId, h, patch} from "./dom.js";
import {count} from "./format.js";
import {badge, empty, time} from "./parts.js";
import {historyView} from "./view-history.js";
import {jobView} from "./view-job.js";
import {jobsView} from "./view-jobs.js";
import {nowView} from "./view-now.js";

// Each is longer than the server waits for the agent. The short one notices a dead tunnel.
const HEALTH_ROUTE = {url: "api/health", everySeconds: 2, timeoutSeconds: 12};
const TIMEOUT_SECONDS = 65;
const RETRY_SECONDS = 2;
const TYPING_PAUSE_MS = 250;
const RESTART_NOTICE_SECONDS = 20;

/** @type {View} */
const missingView = {
  title: () => "Not found",
  routes: () => ({}),
  render: () => empty("There is no such view.", h("a", {href: "#/"}, "See what runs now")),
};

/** A route that is asked again and again. It keeps its last data through an outage. */
class Feed {
  /** @param {Route} route @param {Answer<any>} answer Until then. */
  constructor(route, answer = {}) {
    this.route = route;
    this.answer = answer;
    this.answeredAt = 0;
    this.dueMs = 0;
    this.isAsking = false;
  }

  async renewIfDue() {
    if (this.isAsking || performance.now() < this.dueMs) {
      return;
    }
    this.isAsking = true;
    const {data, error} = await ask(this.route.url, this.route.timeoutSeconds ?? TIMEOUT_SECONDS);
    const mayPass = error && (error.status === 0 || error.status >= 500);
    this.answer = {data: mayPass && this.answeredAt ? this.answer.data : data, error};
    this.answeredAt = data ? now() : this.answeredAt;
    // A little early, so that the tick at that time does not just miss it.
    this.dueMs = performance.now() + 1000 * (mayPass ? RETRY_SECONDS : this.route.everySeconds) -
      500;
    this.isAsking = false;
    render();
  }
}

const health = new Feed(HEALTH_ROUTE);
/** @type {Map<string, Feed>} */
let feeds = new Map();
let place = readPlace();
let typingTimer = 0;
/** @type {number | undefined} */
let agentStarted;
let restartSeenAt = -Infinity;

/** @returns {Place} */
function readPlace() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return {path, query: new URLSearchParams(query.join("?"))};
}

function currentView() {
  const views = new Map([["", nowView], ["jobs", jobsView], ["history", historyView]]);
  return views.get(place.path) ?? (/^jobs\/\d+$/.test(place.path) ? jobView : missingView);
}

function notice() {
  const {data, error} = health.answer;
  if (data && data.started !== agentStarted) {
    restartSeenAt = agentStarted === undefined ? -Infinity : now();
    agentStarted = data.started;
  }
  const stale = [health, ...feeds.values()].find(({answer}) => answer.error && answer.data);
  if (stale) {
    return h("p.notice.bad", {}, h("strong", {}, stale.answer.error?.message),
      " These figures are from ", time(stale.answeredAt, true), ". This page keeps trying.");
  }
  return !error && agentStarted !== undefined && now() - restartSeenAt < RESTART_NOTICE_SECONDS &&
    h("p.notice.good", {},
      h("strong", {}, "The scheduler restarted at ", time(agentStarted, true), "."),
      " This page is up to date again.");
}

function healthBadge() {
  const {data, error} = health.answer;
  if (error || !data) {
    return error && badge("bad", "Offline");
  }
  return h("a", {href: "#/"}, data.problems.length === 0 ?
    badge("good", "Healthy") : badge("bad", count(data.problems.length, "problem")));
}

function render() {
  const view = currentView();
  document.title = `${view.title(place)} · capsched`;
  patch(byId("views"), [["Now", ""], ["Jobs", "jobs"], ["History", "history"]].map(([text, path]) =>
    h("a", {"href": `#/${path}`, "aria-current": place.path.split("/")[0] === path && "page"},
      text)));
  patch(byId("health"), healthBadge());
  patch(byId("notice"), notice());
  const answers = Object.fromEntries([...feeds].map(([name, feed]) => [name, feed.answer]));
  patch(byId("main"), view.render(place, answers, health.answer.data));
  byId("main").ariaBusy = String([...feeds.values()].some((feed) => feed.dueMs === 0));
}

function tick() {
  if (!document.hidden) {
    [health, ...feeds.values()].forEach((feed) => feed.renewIfDue());
    render();
  }
}

/** Within a view, the old answers stay until the new ones come, so nothing jumps. */
function follow() {
  const previous = place.path;
  place = readPlace();
  const earlier = place.path === previous ? feeds : new Map();
  feeds = new Map(Object.entries(currentView().routes(place)).map(([name, route]) => {
    const feed = earlier.get(name);
    const isSame = feed?.route.url === route.url;
    return [name, isSame ? feed : new Feed(route, {data: feed?.answer.data})];
  }));
  render();
  tick();
  if (place.path !== previous) {
    scrollTo(0, 0);
    byId("main").focus({preventScroll: true});
  }
}

// Each field stands for the value of its name in the address.
document.addEventListener("input", ({target}) => {
  if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) {
    const address = changed(place, {[target.name]: target.value, page: null});
    history.replaceState(null, "", address);
    place = readPlace();
    clearTimeout(typingTimer);
    typingTimer = setTimeout(follow, target instanceof HTMLInputElement ? TYPING_PAUSE_MS : 0);
  }
});
addEventListener("hashchange", follow);
document.addEventListener("visibilitychange", tick);
setInterval(tick, 1000);
follow();
