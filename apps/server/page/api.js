// The server's side of the page: its key, its status and its stream of an answer.

const KEY_ITEM = "spillway.key";

export class ServerError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// A browser may be set to refuse all storage. The key then lasts as long as the page.
function withStorage(use) {
  try {
    return use();
  } catch {
    return null;
  }
}

let key = withStorage(() => sessionStorage.getItem(KEY_ITEM) ?? localStorage.getItem(KEY_ITEM)) ??
  "";

export const currentKey = () => key;
export const remembersKey = () => withStorage(() => localStorage.getItem(KEY_ITEM)) !== null;

/** Returns whether the browser has kept it. */
export function setKey(value, remember) {
  key = value;
  return withStorage(() => {
    localStorage.removeItem(KEY_ITEM);
    sessionStorage.removeItem(KEY_ITEM);
    if (key) (remember ? localStorage : sessionStorage).setItem(KEY_ITEM, key);
    return true;
  }) ?? false;
}

function request(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  return fetch(path, { ...options, headers, cache: "no-store" });
}

async function refusal(response) {
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `the server answered with status ${response.status}.`;
  return new ServerError(message, response.status);
}

/** While the model loads, its `status` is "loading". */
export async function fetchStatus() {
  const response = await request("status");
  if (response.ok || response.status === 503) return response.json();
  throw await refusal(response);
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    yield* lines;
  }
}

/** Yields the chunks of a chat completion. Throws unless the stream reaches its end. */
export async function* streamAnswer(messages, signal) {
  const body = JSON.stringify({ messages, stream: true, return_progress: true });
  const response = await request("v1/chat/completions", { method: "POST", body, signal });
  if (!response.ok) throw await refusal(response);
  let done = false;
  for await (const line of linesOf(response)) {
    if (line === "data: [DONE]") done = true;
    if (done || !line.startsWith("data: ")) continue;
    const chunk = JSON.parse(line.slice("data: ".length));
    if (chunk.error) throw new ServerError(chunk.error.message, 500);
    yield chunk;
  }
  if (!done) throw new ServerError("the connection ended before the answer did.");
}
