// Values as people read them, in the viewer's locale and time zone.

export const GIB = 2 ** 30;
export const HOUR = 3600;
export const DAY = 24 * HOUR;

/** @param {number[]} numbers */
export function sum(numbers) {
  return numbers.reduce((total, each) => total + each, 0);
}

const NUMBER_FORMATS = [0, 1, 2].map(
  (maximumFractionDigits) => new Intl.NumberFormat(undefined, {maximumFractionDigits}));

/** @param {number} value */
export function number(value) {
  if (value > 0 && value < 0.005) {
    return `<${NUMBER_FORMATS[2].format(0.01)}`;
  }
  return NUMBER_FORMATS[value >= 100 ? 0 : value >= 10 ? 1 : 2].format(value);
}

/** @param {number} value @param {string} noun */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} fraction */
export function percent(fraction) {
  return fraction > 0 && fraction < 0.005 ? "<1%" : `${Math.round(100 * fraction)}%`;
}

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 5);
  return `${number(bytes / 1024 ** power)}${["", "K", "M", "G", "T", "P"][power]}`;
}

/** @param {string} resource @param {number} value */
export function amount(resource, value) {
  return resource === "memory" || resource === "vmem" ? size(value) : number(value);
}

const RESOURCE_TITLES = new Map([["cpus", "CPUs"], ["memory", "Memory"], ["gpu", "GPUs"]]);

/** @param {string} resource */
export function resourceTitle(resource) {
  return RESOURCE_TITLES.get(resource) ?? resource;
}

/**
 * "2 CPUs, 4G, 1 GPU".
 * @param {Amounts} amounts
 */
export function request(amounts) {
  return Object.entries(amounts).filter(([name, value]) => value && name !== "vmem")
    .map(([name, value = 0]) => name === "cpus" ? count(value, "CPU") :
      name === "gpu" ? count(value, "GPU") :
        name === "memory" ? size(value) : `${number(value)} ${name}`).join(", ");
}

/**
 * In its two largest units, as in "3h 20min".
 * @param {number} seconds
 */
export function duration(seconds) {
  if (seconds > 0 && seconds < 0.95) {
    return seconds < 0.05 ? "<0.1s" : `${number(Math.round(10 * seconds) / 10)}s`;
  }
  const whole = Math.round(Math.max(seconds, 0));
  const parts = [Math.floor(whole / DAY), Math.floor(whole / HOUR) % 24,
    Math.floor(whole / 60) % 60, whole % 60];
  const first = parts.findIndex(Boolean);
  return parts.map((part, i) => part && i <= first + 1 && `${part}${["d", "h", "min", "s"][i]}`)
    .filter(Boolean).join(" ") || "0s";
}

/** @type {Map<string, Intl.DateTimeFormat>} */
const timeFormats = new Map();

/** @param {number} seconds Since the epoch. @param {Intl.DateTimeFormatOptions} options */
export function formatTime(seconds, options) {
  const key = JSON.stringify(options);
  const format = timeFormats.get(key) ?? new Intl.DateTimeFormat(undefined, options);
  timeFormats.set(key, format);
  return format.format(1000 * seconds);
}

/**
 * With the date unless it is today's.
 * @param {number} seconds
 */
export function moment(seconds, withSeconds = false) {
  const [then, today] = [new Date(1000 * seconds), new Date()];
  const isToday = then.toDateString() === today.toDateString();
  return formatTime(seconds, {
    year: then.getFullYear() === today.getFullYear() ? undefined : "numeric",
    month: isToday ? undefined : "short",
    day: isToday ? undefined : "numeric",
    hour: "numeric",
    minute: "2-digit",
    second: withSeconds ? "2-digit" : undefined,
  });
}

/** @param {number} since @param {number} until */
export function period(since, until) {
  /** @type {Intl.DateTimeFormatOptions} */
  const options = {dateStyle: "medium", timeStyle: "short"};
  return `${formatTime(since, options)} to ${formatTime(until, options)} ` +
    `(${Intl.DateTimeFormat().resolvedOptions().timeZone})`;
}

const ENDINGS = new Map([
  ["out-of-memory", "ran out of memory"],
  ["over-vmem", "passed its limit of address space"],
  ["timeout", "reached its time limit"],
  ["cancelled", "was cancelled"],
  ["reclaimed", "was reclaimed"],
  ["node-pressure", "gave way, since its node was short of memory"],
  ["node-lost", "was lost with its node"],
  ["launch-failed", "could not be started"],
  ["left-running", "left processes running"],
  ["requeued", "was requeued"],
  ["drained", "was requeued, since its node was drained"],
]);

/**
 * What follows "It".
 * @param {Ending} ending
 */
export function outcome({reason = "ended", exit_code: code, signal}) {
  if (reason === "exited") {
    return code === 0 ? "succeeded" : `exited with ${code ?? "an error"}`;
  }
  if (reason === "signaled") {
    return `was ended by ${signal ? `signal ${signal}` : "a signal"}`;
  }
  return ENDINGS.get(reason) ?? reason;
}
