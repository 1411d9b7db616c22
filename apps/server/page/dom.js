// Building blocks. Strings always become text, never markup.

const { document } = globalThis;

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function button(label, onclick, properties = {}) {
  return element("button", { type: "button", onclick, ...properties }, label);
}

/** Leaves an equal text alone, and so any selection in it. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Keeps the children that have not changed, with their selection, focus and scrolling. */
export function updateChildren(parent, children) {
  children.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

async function copy(text) {
  if (navigator.clipboard) return await navigator.clipboard.writeText(text);
  // Plain HTTP from another machine has only the older way.
  const focused = document.activeElement;
  const field = element("textarea", { value: text, className: "unseen" });
  document.body.append(field);
  field.select();
  const copied = document.execCommand("copy");
  field.remove();
  focused.focus();
  if (!copied) throw new Error("the browser refused to copy");
}

export function copyButton(getText) {
  const made = button("Copy", async () => {
    made.dataset.result = await copy(getText()).then(() => "done", () => "failed");
    setTimeout(() => delete made.dataset.result, 2000);
  }, { className: "quiet copy" });
  return made;
}

export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
