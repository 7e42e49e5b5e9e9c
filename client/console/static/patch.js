// Brings the document up to date in place, so that focus, selection, scrolling and typed text outlast an update.

// The content policy allows only this one way from text to HTML. Its text comes from the console's templates alone.
const policy = window.trustedTypes?.createPolicy("view", {createHTML: html => html});

export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = policy ? policy.createHTML(html) : html;
  return template.content;
}

// patchChildren gives a node the children of another. Those with an id are matched by it, and the others in order.
export function patchChildren(node, model) {
  const wanted = [...model.childNodes];
  const wantedIDs = new Set(wanted.map(child => child.id));
  const byID = new Map();
  for (const child of [...node.children].filter(child => child.id)) {
    if (wantedIDs.has(child.id)) byID.set(child.id, child);
    else child.remove();
  }
  let next = node.firstChild;
  for (const child of wanted) {
    const match = child.id ? byID.get(child.id) : next && !next.id && next;
    byID.delete(child.id);
    if (match?.nodeName !== child.nodeName) {
      node.insertBefore(child, next);
      continue;
    }
    if (match === next) next = next.nextSibling;
    else node.insertBefore(match, next);
    patch(match, child);
  }
  while (next) {
    const extra = next;
    next = next.nextSibling;
    extra.remove();
  }
}

function patch(node, model) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== model.data) node.data = model.data;
    return;
  }
  if (node.hasAttribute("data-keep") || node.isEqualNode(model)) return;
  for (const {name} of [...node.attributes]) {
    // A question is inert while its answer is on its way, so that it cannot be answered twice.
    if (!model.hasAttribute(name) && name !== "inert") node.removeAttribute(name);
  }
  for (const {name, value} of model.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, model);
}
