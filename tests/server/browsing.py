"""The chat page in headless Chromium."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright
from programs import require

# Only a failure waits so long.
PATIENCE_MS = 90_000
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
NOTE_VIOLATIONS = """
    addEventListener("securitypolicyviolation", (event) => {
      console.error(`violates ${event.violatedDirective}`);
    });
"""


@contextmanager
def chromium():
    program = os.environ.get("SPILLWAY_BROWSER") or shutil.which("chromium-headless-shell")
    require(program, "chromium-headless-shell, or another Chromium in SPILLWAY_BROWSER")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS, timeout=PATIENCE_MS)


class ChatPage:
    """A tab. It notes its requests, and all that its scripts throw or its policy has to block."""

    def __init__(self, context, server):
        self.url = f"http://127.0.0.1:{server.port}/"
        self.requests = []
        self.faults = []
        self.tab = context.new_page()
        self.tab.set_default_timeout(PATIENCE_MS)
        self.tab.add_init_script(NOTE_VIOLATIONS)
        self.tab.on("request", lambda request: self.requests.append(request))
        self.tab.on("pageerror", lambda error: self.faults.append(str(error)))
        self.tab.on("console", self._note)
        self.tab.goto(self.url)
        self.field = self.tab.get_by_role("textbox", name="Message")
        self.answers = self.tab.locator("article.assistant")
        self.answer = self.answers.last
        self.notices = self.tab.locator("#notices")

    def _note(self, message):
        if message.text.startswith("violates"):
            self.faults.append(message.text)

    def button(self, name):
        return self.tab.get_by_role("button", name=name, exact=True)

    def send(self, text):
        count = self.answers.count()
        self.field.fill(text)
        self.field.press("Enter")
        expect(self.answers).to_have_count(count + 1)

    def await_end(self):
        expect(self.answer).to_have_attribute("aria-busy", "false")

    def ask(self, text):
        self.send(text)
        self.await_end()

    def sent_messages(self):
        """Of the last request for an answer."""
        posts = [request for request in self.requests if request.method == "POST"]
        return posts[-1].post_data_json["messages"]

    def stored(self):
        return self.tab.evaluate("({...localStorage})")

    def store(self, items):
        self.tab.evaluate("items => { Object.assign(localStorage, items); }", items)
