// The messages of one chat, kept up to date as an answer streams.

import { button, byId, copyButton, element, setText, updateChildren } from "./dom.js";
import { markdownNodes } from "./markdown.js";

const ENDINGS = new Map([
  ["length", "Cut short: the answer reached its limit, or the end of the context."],
  ["stopped", "Stopped."],
  ["unfinished", "Unfinished: the page was closed, or another tab is still writing this."],
]);

const count = (number) => number.toLocaleString("en");

function progressText(progress) {
  if (!progress) return "Waiting for the model…";
  const { total, cache, processed, time_ms: milliseconds } = progress;
  const text = `Reading the prompt: ${count(processed)} of ${count(total)} tokens`;
  if (milliseconds < 2000 || processed <= cache) return text;
  const left = Math.ceil((total - processed) / (processed - cache) * milliseconds / 1000);
  return `${text}, about ${left < 120 ? `${left} s` : `${Math.round(left / 60)} min`} left`;
}

function figures({ tokens, tokens_per_second: speed }) {
  if (tokens === undefined) return "";
  return `${count(tokens)} tokens${speed > 0 ? ` · ${speed.toFixed(1)} tok/s` : ""}`;
}

function questionView(message) {
  const node = element("article", { className: "user plain", ariaLabel: "You" }, message.content);
  return { node, update() {} };
}

function answerView(message, actions) {
  const summary = element("summary");
  const thought = element("p", { className: "plain" });
  const reasoning = element("details", {}, summary, thought);
  const content = element("div", { className: "content" });
  const bar = element("progress", { ariaLabel: "Prompt" });
  const label = element("span");
  const waiting = element("div", { className: "waiting" }, bar, label);
  const note = element("p", { className: "note" });
  const copy = copyButton(() => message.content);
  const retry = button("Retry", actions.retry, { className: "quiet" });
  const edit = button("Edit question", actions.edit, { className: "quiet" });
  const speed = element("span");
  const footer = element("footer", {}, copy, retry, edit, speed);
  const node = element("article", { className: "assistant", ariaLabel: "Answer" });
  node.append(reasoning, content, waiting, note, footer);

  let rendered = "";
  function update(run, isLast) {
    node.ariaBusy = String(Boolean(run));
    reasoning.hidden = !message.reasoning;
    setText(summary, run && !message.content ? "Reasoning…" : "Reasoning");
    setText(thought, message.reasoning ?? "");
    if (rendered !== message.content) updateChildren(content, markdownNodes(message.content));
    rendered = message.content;

    waiting.hidden = !run || Boolean(message.content || message.reasoning);
    if (run?.progress) bar.value = run.progress.processed / run.progress.total;
    setText(label, progressText(run?.progress));

    const ending = message.error ? `Failed: ${message.error}` : ENDINGS.get(message.ending);
    note.hidden = Boolean(run) || !ending;
    note.classList.toggle("failed", Boolean(message.error));
    setText(note, ending ?? "");
    footer.hidden = Boolean(run);
    copy.hidden = !message.content;
    retry.hidden = !isLast;
    edit.hidden = !isLast || Boolean(message.content);
    setText(speed, figures(message));
  }
  return { node, update };
}

const views = new WeakMap();
const scroller = byId("scroller");
// The view follows a growing answer until the reader scrolls up, and again from its end.
let following = true;
let lastTop = 0;
scroller.onscroll = () => {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 2;
  following = atEnd || (following && scroller.scrollTop >= lastTop);
  lastTop = scroller.scrollTop;
};

/** `actions` has `retry` and `edit`, for the last answer. */
export function showTranscript(chat, actions) {
  const height = scroller.scrollHeight;
  const transcript = byId("transcript");
  let changed = false;
  chat.messages.forEach((message, index) => {
    if (!views.has(message)) {
      views.set(message, (message.role === "user" ? questionView : answerView)(message, actions));
    }
    const { node, update } = views.get(message);
    const isLast = index === chat.messages.length - 1;
    update(isLast ? chat.run : null, isLast);
    if (transcript.children[index] === node) return;
    transcript.insertBefore(node, transcript.children[index] ?? null);
    changed = true;
  });
  while (transcript.children.length > chat.messages.length) transcript.lastChild.remove();
  byId("welcome").hidden = chat.messages.length > 0;
  following ||= changed;
  if (changed || (following && scroller.scrollHeight !== height)) {
    scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
  }
}
