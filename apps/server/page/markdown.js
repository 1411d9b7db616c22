// A model's text as nodes. HTML in it stays text, and nothing in it is fetched.

import { copyButton, element } from "./dom.js";

const { marked, DOMPurify } = globalThis;

marked.use({
  headerIds: false,
  mangle: false,
  breaks: true,
  // With no token for HTML, its characters are read as text and escaped.
  tokenizer: { html() {}, tag() {} },
  renderer: {
    image(href, title, text) {
      return this.link(href, title, `Image: ${text || "untitled"}`);
    },
    checkbox: (checked) => checked ? "☑ " : "☐ ",
  },
});

const ALLOWED = {
  ALLOWED_TAGS: [
    ..."p br hr h1 h2 h3 h4 h5 h6 em strong del a code pre blockquote".split(" "),
    ..."ul ol li table thead tbody tr th td".split(" "),
  ],
  ALLOWED_ATTR: ["href", "start", "align", "class"],
  ADD_URI_SAFE_ATTR: ["start", "align"],
  ALLOW_DATA_ATTR: false,
  ALLOW_ARIA_ATTR: false,
  ALLOWED_URI_REGEXP: /^(https?:\/\/|mailto:)/i,
  RETURN_DOM_FRAGMENT: true,
};

function frameCode(pre) {
  const code = pre.firstElementChild;
  const language = code.className.replace("language-", "");
  code.removeAttribute("class");
  const copy = copyButton(() => code.textContent.replace(/\n$/, ""));
  const frame = element(
    "figure",
    {},
    element("figcaption", {}, element("span", {}, language), copy),
  );
  pre.tabIndex = 0;
  pre.replaceWith(frame);
  frame.append(pre);
}

export function markdownNodes(text) {
  let fragment;
  try {
    fragment = DOMPurify.sanitize(marked.parse(text), ALLOWED);
  } catch {
    // Nesting can be deeper than the parser's stack.
    return [element("p", { className: "plain" }, text)];
  }
  for (const link of fragment.querySelectorAll("a[href]")) {
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer", title: link.href });
  }
  fragment.querySelectorAll("pre").forEach(frameCode);
  return [...fragment.childNodes];
}
