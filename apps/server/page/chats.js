// The chats that this tab knows, and the answers that are being written into them.

import { ServerError, streamAnswer } from "./api.js";
import { deleteChat, idOfItem, loadChat, loadChats, newChat, saveChat } from "./history.js";

const SAVE_EVERY_MS = 1000;

/** An answer that said nothing is left out. */
function requestMessages(messages) {
  return messages.filter(({ content }) => content).map(({ role, content }) => ({ role, content }));
}

function absorb(chunk, answer, run) {
  const { delta, finish_reason: reason } = chunk.choices[0];
  run.progress = chunk.prompt_progress ?? run.progress;
  answer.content += delta.content ?? "";
  if (delta.reasoning_content) {
    answer.reasoning = (answer.reasoning ?? "") + delta.reasoning_content;
  }
  if (reason) answer.ending = reason;
  if (!chunk.timings) return;
  answer.tokens = chunk.timings.predicted_n;
  answer.tokens_per_second = chunk.timings.predicted_per_second;
}

export class Chats {
  all = [];
  current = newChat();

  constructor(currentId, onChange) {
    this.onChange = onChange;
    try {
      this.all = loadChats();
    } catch {
      // The first chat that cannot be saved says why.
    }
    this.current = this.all.find((chat) => chat.id === currentId && !chat.unreadable) ??
      this.current;
  }

  open(chat = newChat()) {
    this.current = chat;
    this.onChange();
  }

  save(chat) {
    if (!this.all.includes(chat)) return;
    const id = chat.id;
    saveChat(chat);
    const other = chat.id !== id && loadChat(id);
    if (other) this.all.push(other);
  }

  /** Before the page goes, or once there may be room again. */
  saveUnsaved() {
    this.all.filter((chat) => chat.run || chat.trouble).forEach((chat) => this.save(chat));
  }

  remove(chat) {
    this.all = this.all.filter((other) => other !== chat);
    chat.run?.abort();
    deleteChat(chat);
    this.saveUnsaved();
    this.open(chat === this.current ? newChat() : this.current);
  }

  /** Takes over what another tab has written, unless this one has something newer of its own. */
  followItem(name) {
    const id = idOfItem(name);
    const known = this.all.find((chat) => chat.id === id);
    if (!id || known?.run || known?.trouble) return;
    const chat = loadChat(id);
    this.all = this.all.filter((other) => other !== known).concat(chat ?? []);
    if (known === this.current) this.current = chat && !chat.unreadable ? chat : newChat();
    this.onChange();
  }

  /** Removes the last question and its answer, and returns the question. */
  takeBack() {
    const chat = this.current;
    const [question] = chat.messages.splice(-2);
    if (chat.messages.length === 0) this.remove(chat);
    this.save(chat);
    this.onChange();
    return question.content;
  }

  retry() {
    this.current.messages.pop();
    return this.#answer(this.current);
  }

  ask(question) {
    if (!this.all.includes(this.current)) this.all.push(this.current);
    this.current.messages.push({ role: "user", content: question });
    return this.#answer(this.current);
  }

  /** Resolves to the answer, however it has ended. */
  async #answer(chat) {
    const messages = requestMessages(chat.messages);
    const answer = { role: "assistant", content: "", ending: "unfinished" };
    const run = chat.run = new AbortController();
    chat.messages.push(answer);
    chat.updated = Date.now();
    this.save(chat);
    this.onChange();
    const saver = setInterval(() => this.save(chat), SAVE_EVERY_MS);
    try {
      for await (const chunk of streamAnswer(messages, run.signal)) {
        absorb(chunk, answer, run);
        this.onChange();
      }
    } catch (error) {
      answer.ending = run.signal.aborted ? "stopped" : "error";
      if (!run.signal.aborted) {
        answer.error = error instanceof ServerError
          ? error.message
          : "the server cannot be reached.";
      }
    }
    clearInterval(saver);
    chat.run = null;
    this.save(chat);
    this.onChange();
    return answer;
  }
}
