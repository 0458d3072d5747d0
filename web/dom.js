// Building elements, and bringing the page up to date without disturbing its reader.

/** @param {Child} child @returns {Node[]} */
function nodesOf(child) {
  if (Array.isArray(child)) {
    return child.flatMap(nodesOf);
  }
  if (!child) {
    return [];
  }
  return [typeof child === "string" ? document.createTextNode(child) : child];
}

/**
 * A string is always text, never markup.
 * @param {string} selector A tag, with ".class" for each class.
 * @param {Record<string, string | boolean | undefined>} attributes
 * @param {Child[]} children
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) {
      setAttribute(element, name, value === true ? "" : value);
    }
  }
  element.append(...nodesOf(children));
  return element;
}

/** @param {HTMLElement} element @param {string} name @param {string} value */
function setAttribute(element, name, value) {
  // The content security policy allows a style only through this property.
  if (name === "style") {
    element.style.cssText = value;
  } else {
    element.setAttribute(name, value);
  }
}

/** @param {Node} node */
function identity(node) {
  return `${node.nodeName} ${node instanceof HTMLElement ? node.dataset.key ?? "" : ""}`;
}

/** @param {Node} node @param {Node} model */
function update(node, model) {
  if (!(node instanceof HTMLElement && model instanceof HTMLElement)) {
    if (node.nodeValue !== model.nodeValue) {
      node.nodeValue = model.nodeValue;
    }
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name) && name !== "open") {
      node.removeAttribute(name);
    }
  }
  for (const {name, value} of model.attributes) {
    if (node.getAttribute(name) !== value) {
      setAttribute(node, name, value);
    }
  }
  // A custom element has its own children, and follows its attributes.
  if (!node.localName.includes("-")) {
    const {value} = /** @type {HTMLInputElement} */ (model);
    patch(node, [...model.childNodes]);
    if ((node instanceof HTMLInputElement || node instanceof HTMLSelectElement) &&
        node.value !== value) {
      node.value = value;
    }
  }
}

/**
 * Gives `parent` these children, but keeps each element that has the same tag and data-key as a new
 * one. So the focus, a selection and the scroll position stay where they are.
 * @param {Element} parent
 * @param {Child} children
 */
export function patch(parent, children) {
  const focused = document.activeElement;
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    spare.set(identity(node), [...spare.get(identity(node)) ?? [], node]);
  }
  const wanted = nodesOf(children).map((model) => {
    const node = spare.get(identity(model))?.shift();
    if (node) {
      update(node, model);
    }
    return node ?? model;
  });
  [...spare.values()].flat().forEach((node) => node.remove());
  wanted.forEach((node, i) => {
    if (parent.childNodes[i] !== node) {
      parent.insertBefore(node, parent.childNodes[i] ?? null);
    }
  });
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    focused.focus({preventScroll: true});
  }
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}
