// Talking to `capsched web`, and the page's own addresses. Every URL is relative, so the page works
// below any prefix.
import {h} from "./dom.js";

// The Date header is in whole seconds, so a smaller difference may be none.
const SKEW_MIN_SECONDS = 2;
let skew = 0;

/** The time by the server's clock, which deadlines are on. */
export function now() {
  return Date.now() / 1000 + skew;
}

/** @typedef {Record<string, string | number | null | undefined>} Values */

/** @param {string} path @param {Values} values @param {URLSearchParams} [base] */
export function url(path, values = {}, base = undefined) {
  const query = new URLSearchParams(base);
  for (const [name, value] of Object.entries(values)) {
    if (value) {
      query.set(name, String(value));
    } else {
      query.delete(name);
    }
  }
  return `${query}` ? `${path}?${query}` : path;
}

/**
 * The address of the same view with some values changed.
 * @param {Place} place
 * @param {Values} changes
 */
export function changed(place, changes) {
  return url(`#/${place.path}`, changes, place.query);
}

/** @param {number} id @param {Child[]} children */
export function jobLink(id, ...children) {
  return h("a", {href: `#/jobs/${id}`}, children);
}

/**
 * Links of which one is chosen.
 * @param {string} label
 * @param {[string, string, boolean][]} all
 */
export function choices(label, all) {
  return h("nav.choices", {"aria-label": label}, all.map(([text, href, isChosen]) =>
    h("a", {href, "aria-current": isChosen && "true"}, text)));
}

/**
 * A link that keeps its place, and the focus, where it leads nowhere.
 * @param {string} text
 * @param {string | false} href
 */
export function button(text, href) {
  return h("a.button", {href, "role": "link", "tabindex": "0", "aria-disabled": !href && "true"},
    text);
}

/**
 * The status is 0 if the server itself gave no answer.
 * @param {string} address
 * @param {number} timeoutSeconds
 * @returns {Promise<Answer<any>>}
 */
export async function ask(address, timeoutSeconds) {
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), 1000 * timeoutSeconds);
  let message = "capsched web cannot be reached.";
  try {
    const response = await fetch(address, {signal: controller.signal});
    if (response.status === 401 || response.status === 403) {
      message = "Your login has ended. Reload the page.";
    }
    const body = await response.json();
    const ahead = (Date.parse(response.headers.get("Date") ?? "") + 500 - Date.now()) / 1000;
    skew = Math.abs(ahead) > SKEW_MIN_SECONDS ? ahead : 0;
    return response.ok ? {data: body} : {error: {status: response.status, message: body.message}};
  } catch {
    return {error: {status: 0, message}};
  } finally {
    clearTimeout(timer);
  }
}
