// Who has what, and what is waiting.
import {jobLink, now, url} from "./api.js";
import {h} from "./dom.js";
import {amount, count, duration, number, request, resourceTitle, sum} from "./format.js";
import {badge, card, facts, legend, meter, named, table, tile, time, whenAnswered}
  from "./parts.js";

const CLAIMS_SHOWN = 10;
const NODES_ON_A_PAGE = 60;

/** @type {Record<string, string | undefined>} */
const PROBLEMS = {
  "store-failing": "The database cannot be written, so no job is taken or started.",
  "config-refused": "It has refused its configuration, and serves with the last good one.",
  "node-unhealthy": "It is unhealthy, and starts no task.",
  "node-lost": "It is lost.",
};

/** @type {Record<string, string | undefined>} */
const GROUNDS = {
  "guarantee": "Its queue's guarantee",
  "part": "Its user's part",
  "user-turn": "Its user's turn",
  "queue-turn": "Its queue's turn",
  "unit": "One whole unit",
};

/** @type {Record<string, [string, string] | undefined>} */
const NODE_STATES = {
  active: ["good", "active"],
  decommissioning: ["warn", "draining"],
  decommissioned: ["held", "drained"],
  shutdown: ["held", "shut down"],
};

/** @param {Health} health */
function problems(health) {
  return health.problems.length > 0 && h("section.card.problems", {"data-key": "problems"},
    h("h2", {}, "Needs an admin"),
    h("ul", {}, health.problems.map(({name, node, message}) => h("li", {}, message ?? [
      node && `Node ${node}: `, PROBLEMS[name] ?? `${name}.`,
      " ", h("code", {}, "capsched health"), " says more."]))));
}

/**
 * When it reaches its time limit.
 * @param {GpuTask} task
 */
function latestEnd({started, state, time_limit: limit, suspended_seconds: paused}) {
  return limit === undefined || state !== "running" ? Infinity : started + limit + paused;
}

/**
 * A node that takes no new task still counts while it has some.
 * @param {Machine[]} nodes
 */
function nodesAtWork(nodes) {
  return nodes.filter(({state, used}) => state === "active" || Object.values(used).some(Boolean));
}

/** @param {Present} present @param {string} resource */
function resourceTile({nodes, gpu_tasks: gpuTasks = []}, resource) {
  const active = nodes.filter(({state}) => state === "active");
  const totals = (/** @type {Machine[]} */ some) =>
    /** @type {const} */ (["capacity", "used", "outside_booked"]).map(
      (member) => sum(some.map((node) => node[member][resource] ?? 0)));
  const [capacity, used, outside] = totals(nodesAtWork(nodes));
  const [offered, ...taken] = totals(active);
  const free = offered - sum(taken);
  const next = Math.min(...gpuTasks.filter((task) => active.some(({name}) => name === task.node))
    .map(latestEnd));
  return tile(resourceTitle(resource),
    [amount(resource, used + outside), h("small", {}, ` of ${amount(resource, capacity)}`)],
    meter(capacity, {own: used, outside}),
    h("p.note", {}, active.length === 0 ? "No node is active" :
      free > 0 ? `${amount(resource, free)} free` :
        resource === "gpu" && next < Infinity ? ["Next time limit: ", time(next)] :
          "None free"));
}

/** @param {Queue[]} leaves */
function tasksTile(leaves) {
  return tile("Tasks",
    [number(sum(leaves.map((queue) => queue.running_tasks))), h("small", {}, " running")],
    h("p.note", {}, h("a", {href: url("#/jobs", {state: "unfinished"})},
      `${number(sum(leaves.map((queue) => queue.waiting_tasks)))} waiting`)));
}

/** @param {Claim} claim */
function countdown({deadline, missed}) {
  const left = deadline - now();
  return left > 0 ? badge("waiting", `in ${duration(Math.ceil(left))}`) :
    missed ? badge("bad", `${duration(Math.ceil(-left))} late`) : badge("waiting", "due now");
}

/** @param {Queue[]} leaves */
function claimsCard(leaves) {
  const open = sum(leaves.map((queue) => queue.open_claims));
  const rows = leaves.flatMap(({path, claims = []}) => claims.map((claim) => ({...claim, path})))
    .sort((a, b) => a.deadline - b.deadline).slice(0, CLAIMS_SHOWN);
  if (rows.length === 0) {
    return card("Open claims", "None: no task is waiting for room that it is owed.");
  }
  return card("Open claims", open > rows.length ?
    `${rows.length} of ${number(open)}` : "Room that is owed, and is being taken back",
  table([
    {title: "Job", cell: (row) => jobLink(row.job, `Job ${row.job}`)},
    {title: "Queue", cell: (row) => row.path},
    {title: "User", cell: (row) => named(row.user)},
    {title: "Needs", cell: (row) => request(row.resources)},
    {title: "Owed by", cell: (row) => GROUNDS[row.ground] ?? row.ground},
    {title: "Deadline", kind: "number", cell: countdown},
  ], rows, (row) => String(row.job)));
}

/** @param {Queue} queue @param {string} resource @param {number} capacity */
function share(queue, resource, capacity) {
  const [guaranteed, used, borrowed, outside, waiting] =
    [queue.guaranteed, queue.used, queue.borrowed, queue.outside, queue.waiting]
      .map((amounts) => amounts[resource] ?? 0);
  return h("div.share", {},
    h("p", {}, h("strong", {}, amount(resource, used)),
      h("span.note", {}, ` booked · ${amount(resource, guaranteed)} guaranteed`)),
    meter(capacity, {own: used - borrowed, borrowed, outside}, guaranteed),
    h("p.note", {}, Object.entries({borrowed, outside, waiting}).filter(([, value]) => value > 0)
      .map(([label, value]) => `${amount(resource, value)} ${label}`).join(" · ")));
}

/** @param {Queue} queue */
function queueName({path, percent, state, running_tasks: running, waiting_tasks: waiting}) {
  return h("div.queue", {style: `--depth: ${path.split(".").length - 1}`},
    h("a", {href: url("#/jobs", {queue: path, state: "unfinished"})}, path), " ",
    h("span.note", {}, `${number(percent)}%`), " ", state !== "running" && badge("warn", state),
    h("p.note", {}, running + waiting === 0 ? "idle" :
      `${number(running)} running · ${number(waiting)} waiting`));
}

/** @param {Queue[]} queues @param {Machine[]} nodes @param {string[]} resources */
function queuesCard(queues, nodes, resources) {
  return card("Queues",
    legend({own: "Guaranteed tasks", borrowed: "Borrowed tasks", outside: "Outside capsched",
      mark: "Guarantee"}),
    table([{title: "Queue", cell: queueName}, ...resources.map((resource) => {
      const capacity = sum(nodesAtWork(nodes).map((node) => node.capacity[resource] ?? 0));
      return {title: resourceTitle(resource), kind: "wide",
        cell: (/** @type {Queue} */ queue) => share(queue, resource, capacity)};
    })], queues.filter((queue) => queue.path), (queue) => queue.path));
}

/** @param {Machine} node @param {GpuTask[]} gpuTasks */
function gpuHolders(node, gpuTasks) {
  const tasks = gpuTasks.filter((task) => task.node === node.name)
    .sort((a, b) => latestEnd(a) - latestEnd(b) || a.job - b.job);
  return tasks.length > 0 && h("ul.holders", {}, tasks.map((task) =>
    h("li", {"data-key": `${task.job}.${task.task}`},
      h("span", {}, `${count(task.amount, "GPU")} · `, jobLink(task.job, named(task.name)), " · ",
        named(task.user), task.borrowed && " · borrowed"),
      h("span.note", {}, latestEnd(task) < Infinity ?
        ["time limit at ", time(latestEnd(task))] :
        task.state === "running" ? "no time limit" : task.state))));
}

/** @param {Machine} node @param {Present} present */
function nodeBlock(node, {nodes, gpu_tasks: gpuTasks = []}) {
  const [kind, state] = NODE_STATES[node.state] ?? ["bad", node.state];
  const outsiders = node.outside_holders.filter((holder) => holder.kind !== "system");
  return h("article.node", {"data-key": node.name},
    h("header", {}, h("h3", {}, node.name), badge(kind, state),
      node.short_of_memory && badge("warn", "short of memory"),
      nodes.length > 1 && node.leader && h("span.note", {}, "leader")),
    node.drain && h("p.note", {}, node.drain.at ? ["Maintenance at ", time(node.drain.at)] :
      "Out of service", node.drain.reason && [": ", named(node.drain.reason)]),
    Object.entries(node.capacity).map(([resource, capacity = 0]) => {
      const [own, outside] = [node.used[resource] ?? 0, node.outside_booked[resource] ?? 0];
      return capacity > 0 && resource !== "vmem" && h("div.gauge", {"data-key": resource},
        h("span", {}, resourceTitle(resource)), meter(capacity, {own, outside}),
        h("span", {}, `${amount(resource, own + outside)} of ${amount(resource, capacity)}`));
    }),
    gpuHolders(node, gpuTasks),
    outsiders.length > 0 && h("p.note", {}, "Outside capsched: ", outsiders.slice(0, 3).map(
      ({name, used}, i) => [i > 0 && "; ", named(name), ` (${request(used)})`])));
}

/**
 * Those that need looking at come first.
 * @param {Place} place
 * @param {Present} present
 */
function nodesCard(place, present) {
  const {nodes} = present;
  const rank = (/** @type {Machine} */ node) => Number(node.state === "active");
  const shown = [...nodes].sort((a, b) => rank(a) - rank(b))
    .slice(0, place.query.has("nodes") ? undefined : NODES_ON_A_PAGE);
  return card("Nodes", shown.length < nodes.length &&
    h("a", {href: "#/?nodes=all"}, `Show all ${number(nodes.length)}`),
  h("div.nodes", {}, shown.map((node) => nodeBlock(node, present))));
}

/** @param {Health} health */
function schedulerCard({started, last_run: lastRun, operations}) {
  const total = (/** @type {string} */ name) =>
    number(operations.find((operation) => operation.name === name)?.total ?? 0);
  return card("Scheduler", "Since the agent started", facts({
    "Started": started !== undefined && time(started),
    "Last decision": lastRun ? `${duration(Math.floor(now() - lastRun))} ago` : "None yet",
    "Tasks started": total("allocation"),
    "Reclaims": total("preemption"),
    "Reservations": total("reservation"),
  }));
}

/** @type {View} */
export const nowView = {
  title: () => "Now",
  routes: () => ({now: {url: "api/now", everySeconds: 2}}),
  render: (place, answers, health) => [
    h("h1.unseen", {}, "Now"),
    health && problems(health),
    whenAnswered(answers.now, (/** @type {Present} */ present) => {
      const {queues, nodes} = present;
      const leaves = queues.filter((queue) => queue.leaf);
      const resources = ["cpus", "memory", "gpu"].filter(
        (resource) => resource !== "gpu" || nodes.some((node) => node.capacity.gpu));
      return [
        h("div.tiles", {"data-key": "tiles"},
          resources.map((resource) => resourceTile(present, resource)), tasksTile(leaves)),
        queuesCard(queues, nodes, resources),
        claimsCard(leaves),
        nodesCard(place, present),
        health && schedulerCard(health),
      ];
    }),
  ],
};
