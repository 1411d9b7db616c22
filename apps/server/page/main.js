// Joins the controls to the chats, the key and the server's status.

import { currentKey, fetchStatus, remembersKey, ServerError, setKey } from "./api.js";
import { Chats } from "./chats.js";
import { button, byId, download, element, setText, updateChildren } from "./dom.js";
import { chatText } from "./history.js";
import { loadingText, showNoStatus, showStatus } from "./machine.js";
import { showTranscript } from "./transcript.js";

const { document, history, matchMedia, requestAnimationFrame } = globalThis;

const STATUS_EVERY_MS = 1000;
const TITLE_LETTERS = 80;

const field = byId("prompt");
const chats = new Chats(location.hash.slice(1), scheduleRender);
let serverNotice = "";
let keyRefused = false;
let renderScheduled = false;

const titleOf = (chat) => chat.messages[0].content.trim().slice(0, TITLE_LETTERS);

function scheduleRender() {
  if (renderScheduled) return;
  renderScheduled = true;
  requestAnimationFrame(() => {
    renderScheduled = false;
    render();
  });
}

function render() {
  const chat = chats.current;
  showTranscript(chat, { retry, edit });
  const stopHadFocus = document.activeElement === byId("stop");
  byId("send").hidden = Boolean(chat.run);
  byId("stop").hidden = !chat.run;
  if (stopHadFocus && !chat.run) field.focus();
  const readable = chats.all.filter((other) => !other.unreadable);
  updateChildren(byId("chats"), readable.sort((a, b) => b.updated - a.updated).map(chatItem));
  updateChildren(byId("notices"), notices());
  const hash = chat.messages.length > 0 ? `#${chat.id}` : "";
  if (location.hash !== hash) history.replaceState(null, "", location.pathname + hash);
}

// By its id, since a node outlives the chat's object when another tab writes to it.
function withChat(id, use) {
  return () => use(chats.all.find((chat) => chat.id === id));
}

function confirmRemoval(chat) {
  if (!confirm(chat.unreadable ? "Delete this chat?" : `Delete “${titleOf(chat)}”?`)) return;
  chats.remove(chat);
  byId("new-chat").focus();
}

function chatItem(chat) {
  const title = titleOf(chat);
  const open = button(title, withChat(chat.id, openChat), { className: "title", title });
  if (chat === chats.current) open.setAttribute("aria-current", "true");
  const remove = button("×", withChat(chat.id, confirmRemoval), { ariaLabel: `Delete ${title}` });
  return element("li", { id: `chat-${chat.id}` }, open, remove);
}

function downloadChat(chat) {
  download(`spillway-${chat.id}.json`, chat.unreadable ? chat.stored : chatText(chat));
}

function notices() {
  const troubled = chats.all.filter((chat) => chat.unreadable || chat.trouble).map((chat) => {
    const text = chat.unreadable
      ? `A stored chat ${chat.unreadable}, and is left as it is.`
      : `“${titleOf(chat)}” is not saved: ${chat.trouble}.`;
    const notice = element("p", { id: `notice-${chat.id}` }, element("span", {}, text));
    notice.append(button("Download", withChat(chat.id, downloadChat)));
    if (chat.unreadable) notice.append(button("Delete", withChat(chat.id, confirmRemoval)));
    return notice;
  });
  return serverNotice ? [element("p", {}, serverNotice), ...troubled] : troubled;
}

/** A narrow screen shows one of "chat", "chats" and "machine". */
function showView(view) {
  document.body.dataset.view = view;
  for (const toggle of document.querySelectorAll("[data-shows]")) {
    toggle.setAttribute("aria-pressed", toggle.dataset.shows === view);
  }
}

function openChat(chat) {
  chats.open(chat);
  showView("chat");
  field.focus();
}

function setDraft(text) {
  field.value = text;
  fitField();
  field.focus();
}

function fitField() {
  field.style.height = "auto";
  field.style.height = `${field.scrollHeight}px`;
}

async function announce(answering) {
  setText(byId("announcer"), "");
  const answer = await answering;
  setText(byId("announcer"), answer.error ? "The answer failed." : "The answer has ended.");
}

function retry() {
  if (!chats.current.run) announce(chats.retry());
  field.focus();
}

function edit() {
  setDraft([chats.takeBack(), field.value].filter(Boolean).join("\n\n"));
}

function askForKey(reason) {
  setText(byId("key-reason"), reason);
  if (byId("key-dialog").open) return;
  byId("key").value = currentKey();
  byId("remember-key").checked = remembersKey();
  byId("key-dialog").showModal();
}

async function refreshStatus() {
  const key = currentKey();
  try {
    const status = await fetchStatus();
    serverNotice = status.status === "loading" ? loadingText(status) : "";
    if (!serverNotice) showStatus(status);
    setText(byId("model"), status.model ?? "");
  } catch (error) {
    if (key !== currentKey()) return;
    keyRefused = error.status === 401;
    serverNotice = error instanceof ServerError ? error.message : "The server cannot be reached.";
    if (keyRefused) {
      serverNotice = key ? "The server refused this API key." : "This server needs an API key.";
      askForKey(serverNotice);
    }
  }
  if (serverNotice) showNoStatus(serverNotice);
  scheduleRender();
}

async function followStatus() {
  if (!document.hidden && !keyRefused) await refreshStatus();
  setTimeout(followStatus, STATUS_EVERY_MS);
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  if (chats.current.run || !field.value.trim()) return;
  announce(chats.ask(field.value));
  setDraft("");
};
field.oninput = fitField;
field.onkeydown = (event) => {
  // A touch keyboard has no Shift+Enter, and an input method ends a word with Enter.
  const sends = !event.shiftKey && !event.isComposing && !matchMedia("(pointer: coarse)").matches;
  if (event.key !== "Enter" || !sends) return;
  event.preventDefault();
  byId("composer").requestSubmit();
};
document.onkeydown = (event) => {
  if (event.key !== "Escape" || event.isComposing || byId("key-dialog").open) return;
  if (document.body.dataset.view === "chat") chats.current.run?.abort();
  showView("chat");
};
byId("stop").onclick = () => chats.current.run?.abort();
byId("new-chat").onclick = () => openChat();
for (const toggle of document.querySelectorAll("[data-shows]")) {
  const view = toggle.dataset.shows;
  toggle.onclick = () => showView(document.body.dataset.view === view ? "chat" : view);
}

byId("open-key").onclick = () => askForKey("Needed only if the server was started with one.");
byId("cancel-key").onclick = () => byId("key-dialog").close();
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  const remember = byId("remember-key").checked;
  const kept = setKey(byId("key").value.trim(), remember);
  keyRefused = false;
  if (remember && !kept) askForKey("The key is in use, but this browser cannot store it.");
  else byId("key-dialog").close();
  refreshStatus();
};

addEventListener("storage", (event) => chats.followItem(event.key));
addEventListener("beforeunload", (event) => {
  chats.saveUnsaved();
  if (chats.all.some((chat) => chat.trouble)) event.preventDefault();
});
// A phone may discard a hidden page without any other event.
document.addEventListener("visibilitychange", () => chats.saveUnsaved());

render();
followStatus();
