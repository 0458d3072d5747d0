// A queue's use of one resource over time, drawn by Chart.js. Pointing at it, or the arrow keys,
// give the figures of each step as text.
import {h, patch} from "./dom.js";
import {DAY, HOUR, amount, count, duration, formatTime, moment} from "./format.js";

/**
 * @typedef {object} Plot
 * @property {string} resource
 * @property {number} start
 * @property {number} step
 * @property {number} from Where the axis begins.
 * @property {number} end
 * @property {number} top The least that the axis reaches.
 * @property {boolean} isVirtual Times are since the start of a simulation.
 * @property {string} limitName
 * @property {Record<"used" | "borrowed" | "outside" | "waiting" | "limit", (number | null)[]>}
 * curves
 * @property {number[]} reclaims
 * @property {number[]} missed
 */

const TICK_SECONDS = [1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR,
  6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 7 * DAY, 14 * DAY, 28 * DAY, 91 * DAY, 364 * DAY];
const PIXELS_FOR_A_TICK = 80;
const DARK = matchMedia("(prefers-color-scheme: dark)");

/**
 * Round times of the viewer's zone.
 * @param {Plot} plot
 * @param {number} width
 */
function timeTicks({from: start, end, isVirtual}, width) {
  const least = (end - start) * PIXELS_FOR_A_TICK / Math.max(width, PIXELS_FOR_A_TICK);
  const every = TICK_SECONDS.find((seconds) => seconds >= least) ?? least;
  const offset = (/** @type {number} */ at) =>
    isVirtual ? 0 : -60 * new Date(1000 * at).getTimezoneOffset();
  const ticks = [];
  for (let local = Math.ceil((start + offset(start)) / every) * every; ; local += every) {
    const value = local - offset(local - offset(local));
    if (value > end) {
      return ticks;
    }
    ticks.push({value, text: isVirtual ? duration(value) : formatTime(value, local % DAY === 0 ?
      {month: "short", day: "numeric"} :
      {hour: "numeric", minute: "2-digit", second: every < 60 ? "2-digit" : undefined})});
  }
}

/**
 * Stripes or dots, so that the areas differ in more than colour.
 * @param {string} colour
 * @param {boolean} isStriped
 */
function texture(colour, isStriped) {
  const canvas = Object.assign(document.createElement("canvas"), {width: 6, height: 6});
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  Object.assign(pen, {fillStyle: colour, strokeStyle: colour, lineWidth: 1.8, globalAlpha: 0.35});
  pen.fillRect(0, 0, 6, 6);
  pen.globalAlpha = 1;
  if (isStriped) {
    pen.stroke(new Path2D("M-1 7 7-1M-1 1 1-1M5 7 7 5"));
  } else {
    pen.fillRect(2, 2, 2, 2);
  }
  return pen.createPattern(canvas, "repeat");
}

/** @param {Plot} plot @param {(name: string) => string} colour @param {number} top */
function datasets({start, step, end, curves, reclaims, missed}, colour, top) {
  const {used, borrowed, outside, limit} = curves;
  const steps = (/** @type {(i: number) => number} */ value) => limit.flatMap((known, i) =>
    [i, i + 1].map((edge) => ({x: start + edge * step, y: known === null ? null : value(i)})));
  /** @param {number[]} counts @param {number} y */
  const marks = (counts, y) => counts.flatMap(
    (n, i) => n > 0 ? [{x: Math.min(start + (i + 0.5) * step, end), y}] : []);
  const point = {showLine: false, clip: false};
  return [
    {...point, data: marks(missed, 0.96 * top), pointStyle: "crossRot", pointRadius: 6,
      pointBorderWidth: 2.5, borderColor: colour("bad")},
    {...point, data: marks(reclaims, 0.89 * top), pointStyle: "triangle", pointRotation: 180,
      pointRadius: 4.5, backgroundColor: colour("text")},
    {data: steps((i) => limit[i] ?? 0), borderColor: colour("text"), borderWidth: 1.5,
      borderDash: [5, 4]},
    {data: steps((i) => (used[i] ?? 0) - (borrowed[i] ?? 0)), fill: "origin",
      backgroundColor: colour("own")},
    {data: steps((i) => used[i] ?? 0), fill: "-1",
      backgroundColor: texture(colour("borrowed"), true)},
    {data: steps((i) => (used[i] ?? 0) + (outside[i] ?? 0)), fill: "-1",
      backgroundColor: texture(colour("outside"), false)},
  ];
}

/** @param {Plot} plot @param {HTMLElement} element */
function configuration(plot, element) {
  const style = getComputedStyle(element);
  const colour = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`).trim();
  // The marks have a band of their own above the curves.
  const top = 1.22 * (plot.top || 1);
  const grain = 2 ** Math.ceil(Math.log2(top / 5));
  const ticks = timeTicks(plot, element.clientWidth);
  const text = {color: colour("note"), font: {family: style.fontFamily, size: 11}};
  return {
    type: "line",
    data: {datasets: datasets(plot, colour, top)},
    options: {
      animation: false,
      events: [],
      maintainAspectRatio: false,
      elements: {point: {radius: 0}, line: {borderWidth: 0}},
      plugins: {legend: {display: false}, tooltip: {enabled: false}},
      scales: {
        x: {type: "linear", min: plot.from, max: plot.end, grid: {color: colour("line")},
          afterBuildTicks: (/** @type {object} */ axis) => Object.assign(axis, {ticks: [...ticks]}),
          ticks: {...text, maxRotation: 0, callback: (/** @type {number} */ at) =>
            ticks.find(({value}) => value === at)?.text}},
        y: {min: 0, max: top, grid: {color: colour("line"), drawBorder: false},
          afterBuildTicks: (/** @type {object} */ axis) => Object.assign(axis, {ticks:
            [0, 1, 2, 3, 4].map((i) => ({value: i * grain})).filter(({value}) => value < top)}),
          afterFit: (/** @type {object} */ axis) => Object.assign(axis, {width: 44}),
          ticks: {...text, callback: (/** @type {number} */ y) => amount(plot.resource, y)}},
      },
    },
  };
}

/** @param {Plot} plot @param {number} i @returns {Child} */
function readout({resource, start, step, isVirtual, limitName, curves, reclaims, missed}, i) {
  const {used, borrowed, outside, waiting, limit} = curves;
  const figures = {booked: used, borrowed, outside, waiting, [limitName]: limit};
  const at = start + i * step;
  return [
    h("strong", {}, `${duration(step)} from ${isVirtual ? duration(at) : moment(at)}`),
    limit[i] === null ? h("p", {}, "Nothing on record") :
      Object.entries(figures).map(([label, curve]) => (Boolean(curve[i]) || curve === used) &&
        h("p", {}, `${amount(resource, curve[i] ?? 0)} ${label}`)),
    reclaims[i] > 0 && h("p", {}, count(reclaims[i], "reclaim")),
    missed[i] > 0 && h("p", {}, count(missed[i], "missed deadline")),
  ];
}

/**
 * The first and the last.
 * @param {Plot} plot
 */
function stepsShown({start, from, step, reclaims}) {
  return [Math.round((from - start) / step), reclaims.length - 1];
}

class UseChart extends HTMLElement {
  static get observedAttributes() {
    return ["data-plot"];
  }

  constructor() {
    super();
    this.canvas = document.createElement("canvas");
    this.cursor = h("div.cursor", {hidden: true});
    this.readout = h("div.readout", {"aria-live": "polite"});
    /** @type {Chart | undefined} */
    this.chart = undefined;
    /** @type {Plot | undefined} */
    this.plot = undefined;
    this.index = -1;
    this.redraw = () => this.draw();
    this.resizes = new ResizeObserver(() => requestAnimationFrame(this.redraw));
    this.addEventListener("pointermove", (event) => this.pointAt(event));
    this.addEventListener("pointerdown", (event) => this.pointAt(event));
    this.addEventListener("pointerleave", (event) => event.pointerType !== "touch" && this.show());
    this.addEventListener("blur", () => this.show());
    this.addEventListener("keydown", (event) => this.moveBy(event));
  }

  connectedCallback() {
    this.append(this.canvas, this.cursor, this.readout);
    DARK.addEventListener("change", this.redraw);
    this.resizes.observe(this);
  }

  disconnectedCallback() {
    DARK.removeEventListener("change", this.redraw);
    this.resizes.disconnect();
    this.chart?.destroy();
    this.chart = undefined;
  }

  attributeChangedCallback() {
    this.plot = JSON.parse(this.dataset.plot ?? "");
    this.draw();
  }

  draw() {
    if (!this.plot || !this.isConnected) {
      return;
    }
    const config = configuration(this.plot, this);
    if (this.chart) {
      Object.assign(this.chart, {data: config.data, options: config.options}).update();
    } else {
      this.chart = new Chart(this.canvas, config);
    }
  }

  /** @param {PointerEvent} event */
  pointAt(event) {
    if (this.chart && this.plot) {
      const x = event.clientX - this.getBoundingClientRect().left;
      this.show(Math.floor((this.chart.scales.x.getValueForPixel(x) - this.plot.start) /
        this.plot.step));
    }
  }

  /** @param {KeyboardEvent} event */
  moveBy(event) {
    if (!this.plot) {
      return;
    }
    const [first, last] = stepsShown(this.plot);
    const index = new Map([
      ["ArrowLeft", this.index < 0 ? last : Math.max(this.index - 1, first)],
      ["ArrowRight", this.index < 0 ? first : Math.min(this.index + 1, last)],
      ["Home", first], ["End", last], ["Escape", -1],
    ]).get(event.key);
    if (index !== undefined && !event.altKey) {
      event.preventDefault();
      this.show(index);
    }
  }

  /** Without a step of the plot, it shows none. */
  show(index = -1) {
    const {plot, chart} = this;
    const isShown = plot && chart && index >= stepsShown(plot)[0] && index <= stepsShown(plot)[1];
    this.index = isShown ? index : -1;
    this.cursor.hidden = !isShown;
    patch(this.readout, isShown && readout(plot, index));
    if (isShown) {
      const x = chart.scales.x.getPixelForValue(
        Math.min(plot.start + (index + 0.5) * plot.step, plot.end));
      this.cursor.style.left = `${x}px`;
      this.readout.style.cssText = x < this.clientWidth / 2 ?
        `left: ${x + 8}px` : `right: ${this.clientWidth - x + 8}px`;
    }
  }
}
customElements.define("use-chart", UseChart);

/** @param {Plot} plot @param {string} label */
export function useChart(plot, label) {
  if (typeof Chart === "undefined") {
    return h("p.empty", {}, "Charts need Chart.js. An admin can install the package " +
      "libjs-chart.js and restart capsched web.");
  }
  return h("use-chart", {"data-plot": JSON.stringify(plot), "tabindex": "0", "role": "group",
    "aria-label": `${label}. The arrow keys read out each step.`});
}
