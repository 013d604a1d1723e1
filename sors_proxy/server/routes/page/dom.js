// Builds and updates the page. Children are set as text, never as markup: prompts and names come from requests.

const HANDLERS = ["onclick", "onchange", "onsubmit"];

export const $ = (id) => document.getElementById(id);

// The page's policy allows no style attribute, but a script may set a style.
function set(node, name, value) {
  if (name === "style") node.style.cssText = value;
  else node.setAttribute(name, value);
}

export function h(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (value !== false && value !== undefined) set(node, name, value);
  }
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

export const note = (...parts) => h("p", { class: "note" }, parts);
export const title = (...parts) => h("h2", {}, parts);

// A button that is off stays in the order of tabs, so that the keyboard does not lose its place.
export function button(label, act, { off = false, ...attributes } = {}) {
  return h("button", { type: "button", "aria-disabled": Boolean(off), onclick: () => off || act(), ...attributes }, label);
}

export function secretForm(label, action, take) {
  const onsubmit = (event) => {
    event.preventDefault();
    take(event.target.elements.secret.value.trim());
  };
  const input = h("input", { name: "secret", type: "password", autocomplete: "off", required: true });
  return h("form", { onsubmit }, h("label", {}, label, input), h("button", {}, action));
}

// Changes only what differs, so that focus stays, and no text that is selected, so that it can be copied.
function patch(parent, nodes) {
  const selection = getSelection();
  nodes.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName || old.dataset?.key !== node.dataset?.key) old.replaceWith(node);
    else if (node.nodeType === Node.TEXT_NODE) {
      if (old.data !== node.data && (selection.isCollapsed || !selection.containsNode(old, true))) old.data = node.data;
    } else {
      for (const { name } of [...old.attributes]) if (name !== "open" && !node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) set(old, name, value);
      for (const name of HANDLERS) old[name] = node[name];
      if (node.type === "radio") old.checked = node.checked;
      patch(old, [...node.childNodes]);
    }
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}

// With nothing to show, the element is hidden.
export function fill(id, ...children) {
  patch($(id), [...h("div", {}, children).childNodes]);
  $(id).hidden = !$(id).hasChildNodes();
}
