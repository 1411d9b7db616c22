// Chats in localStorage, one item for each. docs/chat-page.md has the format.
// An item that cannot be read, or that another tab has changed, is never written over.

const PREFIX = "spillway.chat.";
const VERSION = 1;

export function newId() {
  const words = crypto.getRandomValues(new Uint32Array(3));
  return Array.from(words, (word) => word.toString(36)).join("");
}

/** `stored` is the item's text as this tab last saw it, and `trouble` why it is not up to date. */
export const newChat = () => ({
  id: newId(),
  updated: 0,
  messages: [],
  stored: null,
  trouble: null,
});

export const idOfItem = (name) => name?.startsWith(PREFIX) ? name.slice(PREFIX.length) : null;

export function chatText({ updated, messages }) {
  return JSON.stringify({ version: VERSION, updated, messages });
}

function isMessage(message, index) {
  const optional = (name, type) => message[name] === undefined || typeof message[name] === type;
  return message?.role === (index % 2 === 0 ? "user" : "assistant") &&
    typeof message.content === "string" &&
    ["reasoning", "ending", "error"].every((name) => optional(name, "string")) &&
    ["tokens", "tokens_per_second"].every((name) => optional(name, "number"));
}

function parse(text) {
  try {
    const { version, updated, messages } = JSON.parse(text);
    if (version > VERSION) return { unreadable: "was saved by a newer version of spillway" };
    const whole = messages.length > 0 && messages.length % 2 === 0 && messages.every(isMessage);
    if (version === VERSION && Number.isFinite(updated) && whole) return { updated, messages };
  } catch {
    // It is no JSON, or not of that shape.
  }
  return { unreadable: "is damaged" };
}

/** Null if there is none. One that is `unreadable` has only its `stored` text. */
export function loadChat(id) {
  const stored = localStorage.getItem(PREFIX + id);
  return stored === null ? null : { ...newChat(), id, stored, ...parse(stored) };
}

/** Throws if the browser refuses all storage. */
export function loadChats() {
  return Object.keys(localStorage).map(idOfItem).filter(Boolean).map(loadChat).filter(Boolean);
}

/** Sets the chat's `trouble`. Gives it a new id if another tab has changed its item. */
export function saveChat(chat) {
  try {
    const present = localStorage.getItem(PREFIX + chat.id);
    if (present !== null && present !== chat.stored) chat.id = newId();
    const text = chatText(chat);
    localStorage.setItem(PREFIX + chat.id, text);
    chat.stored = text;
    chat.trouble = null;
  } catch (error) {
    chat.trouble = error.name === "QuotaExceededError"
      ? "this browser's storage is full. Delete other chats to make room"
      : "this browser does not let the page store anything";
  }
}

export function deleteChat(chat) {
  if (chat.stored !== null) localStorage.removeItem(PREFIX + chat.id);
}
