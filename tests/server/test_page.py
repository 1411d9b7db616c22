"""The chat page, as its user sees it."""

import json
import socket
from pathlib import Path

import pytest
from browsing import ChatPage, chromium
from playwright.sync_api import expect
from programs import STORY_PROMPT, STORY_TEMPLATE, data_file, greedy_story, story_model
from scripted_model import write_scripted_model
from serving import Server

CODE = 'if a < b and c:\n    print("&amp; <b>")'
ANSWER = [
    *("<think>\nA list", " would do.\n</think>\n\n"),
    *("## Plan\n\n- Use **bo", "ld** type\n- In Zürich\n\n"),
    f"| {'Wide | ' * 30}\n|{'-|' * 30}\n\n{'Unbroken' * 40}\n\n",
    *("```python\n", CODE, "\n```\n\nDone."),
]
SAMPLE = Path(__file__).with_name("chat-format1.json").read_text()
PHONE = {"viewport": {"width": 360, "height": 640}}


def scripted_server(folder, answer, *flags):
    template = data_file("templates/Qwen-Qwen3-0.6B.jinja").read_text()
    return Server(write_scripted_model(folder / "model.gguf", template, answer), "-t", 0, *flags)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Each visit has a browser's storage of its own, unless it is `beside` another."""
    pages = []

    def open_page(server, beside=None, **options):
        context = beside.tab.context if beside else browser.new_context(**options)
        pages.append(ChatPage(context, server))
        return pages[-1]

    yield open_page
    for page in pages:
        page.tab.context.close()
    for page in pages:
        assert page.faults == []
        own = (page.url, f"blob:{page.url}")
        assert [request.url for request in page.requests if not request.url.startswith(own)] == []


@pytest.fixture(scope="module")
def planner(tmp_path_factory):
    with scripted_server(tmp_path_factory.mktemp("planner"), ANSWER) as server:
        yield server


@pytest.fixture(scope="module")
def slow():
    """Each pass of up to 16 tokens waits for a slow drive, so no answer ends within a test."""
    settings = [
        "pass_tokens=16",
        "policies.draft.plugin=none",
        "tiers={tile: 256KiB, device: {weights: 300KiB}, host: {weights: 300KiB}}",
        "tiers.storage={plugin: storage-uring, options: {simulate_bandwidth: 5MB}}",
    ]
    flags = [word for setting in settings for word in ("--set", setting)]
    with Server(
        story_model(), "-c", 65536, "-t", 0, "--ignore-eos", *STORY_TEMPLATE, *flags
    ) as server:
        yield server


def test_an_answer_shows_as_markdown_with_folded_reasoning_and_code_to_copy(visit, planner):
    page = visit(planner, permissions=["clipboard-read", "clipboard-write"])
    page.ask("Plan it.")
    expect(page.answer.get_by_role("heading")).to_have_text("Plan")
    expect(page.answer.get_by_role("listitem")).to_have_text(["Use bold type", "In Zürich"])
    expect(page.answer.locator("strong")).to_have_text("bold")

    thought = page.answer.get_by_text("A list would do.")
    expect(thought).to_be_hidden()
    page.answer.get_by_text("Reasoning").click()
    expect(thought).to_be_visible()

    code = page.answer.get_by_role("figure")
    expect(code.locator("figcaption span")).to_have_text("python")
    code.get_by_role("button").click()
    assert page.tab.evaluate("(window.board = navigator.clipboard).readText()") == CODE
    # Over plain HTTP, other machines' browsers have no such object.
    page.tab.evaluate("Object.defineProperty(navigator, 'clipboard', {value: null}).clipboard")
    page.answer.locator("footer").get_by_text("Copy").click()
    assert page.tab.evaluate("board.readText()") == "".join(ANSWER[2:])


def test_an_answer_streams_until_it_is_stopped_and_the_server_stops_too(visit, slow):
    page = visit(slow)
    page.send(STORY_PROMPT)
    expect(page.answer).to_contain_text(", there was")
    page.button("Stop").click()
    expect(page.answer).to_contain_text("Stopped.")
    expect(page.field).to_be_focused()
    slow.await_metric("sequences_running", 0)
    said = page.answer.locator(".content").inner_text()
    assert said[:100] == greedy_story()[: len(said[:100])]

    page.tab.reload()
    expect(page.answer.locator(".content")).to_have_text(said)
    expect(page.answer).to_contain_text("Stopped.")


def test_a_reload_in_the_middle_of_an_answer_keeps_what_has_come(visit, slow):
    page = visit(slow)
    page.send(STORY_PROMPT)
    expect(page.answer).to_contain_text(", there was")
    page.tab.reload()
    expect(page.answer).to_contain_text(", there was")
    expect(page.button("Retry")).to_be_visible()


def test_a_long_prompt_shows_its_progress_and_can_be_taken_back(visit, slow):
    page = visit(slow)
    question = "Tom ran. " * 12_000
    page.send(question)
    page.tab.wait_for_selector("text=/Reading the prompt: [\\d,]+ of \\d\\d,\\d{3} tokens/")
    expect(page.answer.get_by_role("progressbar")).to_be_visible()
    page.tab.keyboard.press("Escape")
    page.button("Edit question").click()
    expect(page.field).to_have_value(question)
    expect(page.answers).to_have_count(0)
    assert page.stored() == {}


def test_the_picture_shows_the_tiers_and_a_busy_drive(visit, slow):
    page = visit(slow)
    page.send(STORY_PROMPT)
    weights = page.tab.locator("#weights li")
    expect(weights.locator("> span")).to_have_text(["Resident (no GPU)", "RAM", "Drive"])
    for tier in weights.all():
        expect(tier.locator("b")).to_contain_text("kB")
    expect(page.tab.locator("#roads li").last.locator("small")).not_to_have_text("0 B/s")


def test_the_picture_has_rows_for_each_gpu(visit, planner):
    status = json.loads(planner.fetch("GET", "/status").text)
    link = {"bytes_per_second": 12e9, "busy": 0.5}
    card = status["gpus"][0] | {"is_cpu": False, "weight_bytes": 20e9, "link": link}
    status["gpus"] = [card, card | {"number": 2, "link": link | {"busy": None}}]
    page = visit(planner)
    page.tab.route("**/status", lambda route: route.fulfill(json=status))
    expect(page.tab.locator("#weights li").nth(1)).to_contain_text("GPU 220.0 GB")
    expect(page.tab.locator("#roads li").nth(0)).to_have_text("PCIe link 050%12.0 GB/s")
    expect(page.tab.locator("#roads li").nth(1)).to_have_text("PCIe link 2–12.0 GB/s")


def test_a_models_text_never_becomes_markup_or_a_request(visit, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as elsewhere:
        url = f"http://127.0.0.1:{elsewhere.getsockname()[1]}/secret"
        html = [
            "<script>window.ran = 1</script>",
            f'<script src="{url}"></script>',
            f'Inline <script> <img/src="{url}"onerror="window.ran = 1"> </script>',
            '<svg onload="window.ran = 1"><style>body { display: none }</style></svg>',
            f'<iframe src="{url}"></iframe> <link rel="preconnect" href="{url}">',
            f'<meta http-equiv="refresh" content="0; url={url}">',
            '<form id="composer"><button>Send</button></form> <b>bold</b>',
        ]
        markdown = [
            f"![far]({url}) ![near](/v1/models) [link]({url})",
            "[script](javascript:window.ran=1) [data](data:text/html,x) [own](/v1/models)",
            f'![<img src="{url}">](x "\\"><img src=x>")',
            '```"><script>window.ran=1</script>\n</code></pre><script>window.ran = 1</script>\n```',
        ]
        thought = f"<think>\n{html[0]}\n</think>\n\n"
        pieces = [thought, *(f"{part}\n\n" for part in html + markdown)]
        with scripted_server(tmp_path, pieces) as server:
            page = visit(server)
            page.ask(html[2])
            for _ in ("as streamed", "as stored"):
                for text in html:
                    expect(page.answer.locator(".content")).to_contain_text(text)
                expect(page.answer.locator("details p")).to_have_text(html[0])
                expect(page.tab.locator("article.user")).to_have_text(html[2])
                shown = page.answer.locator(".content *")
                tags = set(shown.evaluate_all("all => all.map(node => node.localName)"))
                assert tags == {"p", "a", "figure", "figcaption", "span", "button", "pre", "code"}
                links = page.answer.locator("[href]").evaluate_all("all => all.map(a => a.href)")
                assert links and all(link.startswith(url) for link in links)
                assert page.tab.evaluate("window.ran") is None
                page.tab.reload()
            assert not [request for request in page.requests if "models" in request.url]
        elsewhere.setblocking(False)
        with pytest.raises(BlockingIOError):
            elsewhere.accept()


def test_chats_outlast_a_reload_and_go_on_where_they_were(visit, planner):
    page = visit(planner)
    page.ask("First")
    page.button("New chat").click()
    expect(page.answers).to_have_count(0)
    page.ask("Second")
    page.tab.reload()
    expect(page.tab.locator("article.user")).to_have_text("Second")

    page.button("First").click()
    expect(page.tab.locator("article.user")).to_have_text("First")
    page.ask("More")
    assert [message["content"] for message in page.sent_messages()] == [
        "First",
        "".join(ANSWER[2:]),
        "More",
    ]
    page.tab.once("dialog", lambda dialog: dialog.accept())
    page.button("Delete Second").click()
    expect(page.tab.locator("#chats .title")).to_have_text(["First"])
    assert len(page.stored()) == 1


def test_a_chat_of_version_1_opens(visit, planner):
    page = visit(planner)
    page.store({"spillway.chat.old": SAMPLE})
    page.tab.reload()
    page.button("Where is Zürich?").click()
    expect(page.answers.first).to_contain_text("A city.In Switzerland.")
    expect(page.answers.first).to_contain_text("9 tokens · 41.5 tok/s")
    expect(page.answer).to_contain_text("Failed: the drive has a bad block")
    page.ask("And Bern?")
    kept = json.loads(page.stored()["spillway.chat.old"])
    assert (kept["version"], kept["messages"][:4]) == (1, json.loads(SAMPLE)["messages"])


def test_chats_that_cannot_be_read_are_named_and_left_as_they_are(visit, planner):
    texts = [SAMPLE[:99], "null", SAMPLE.replace('"In Nor"', "7"), SAMPLE.replace(":1,", ":2,", 1)]
    items = {f"spillway.chat.{number}": text for number, text in enumerate(texts)}
    page = visit(planner)
    page.store(items)
    page.tab.reload()
    expect(page.notices.get_by_text("is damaged")).to_have_count(3)
    expect(page.notices.get_by_text("a newer version")).to_have_count(1)
    page.ask("Hello")
    assert page.stored().items() > items.items()
    with page.tab.expect_download() as download:
        page.tab.locator("#notice-0").get_by_text("Download").click()
    assert download.value.path().read_text() == texts[0]


def test_a_full_store_is_reported_until_room_is_made(visit, planner):
    page = visit(planner)
    page.store({"spillway.chat.old": SAMPLE + " " * 9000})
    page.tab.reload()
    page.tab.evaluate("""() => {
        for (let size = 1 << 24; size >= 1; size >>= 1) {
          try { localStorage.setItem(size, "x".repeat(size)); } catch {}
        }
    }""")
    page.ask("Hello")
    expect(page.notices).to_contain_text("“Hello” is not saved: this browser's storage is full")
    with page.tab.expect_download() as download:
        page.button("Download").click()
    assert json.loads(download.value.path().read_text())["messages"][1]["content"].endswith("Done.")

    page.tab.once("dialog", lambda dialog: dialog.accept())
    page.button("Delete Where is Zürich?").click()
    expect(page.notices).to_be_empty()
    page.tab.reload()
    expect(page.answer).to_contain_text("Done.")


def test_two_tabs_that_write_to_one_chat_each_keep_their_own(visit, slow):
    first = visit(slow)
    first.send(STORY_PROMPT)
    expect(first.answer).to_contain_text(", there was")
    second = visit(slow, beside=first)
    second.button(STORY_PROMPT).click()
    expect(second.answer).to_contain_text("another tab")
    second.send("The end.")
    for page in (second, first):
        expect(page.tab.locator("#chats li")).to_have_count(2)
    assert sorted(len(json.loads(text)["messages"]) for text in first.stored().values()) == [2, 4]


def test_it_asks_for_the_key_and_keeps_it_beyond_the_tab_only_if_told_to(visit, tmp_path):
    with scripted_server(tmp_path, ["Welcome."], "--api-key", "sesame") as server:
        page = visit(server)
        dialog = page.tab.get_by_role("dialog")
        for reason, key in [("needs an API key", "wrong"), ("refused this API key", "sesame")]:
            expect(dialog).to_contain_text(reason)
            dialog.get_by_label("Key", exact=True).fill(key)
            page.tab.keyboard.press("Enter")
        expect(page.tab.locator("#model")).to_have_text("scripted")
        page.tab.reload()
        page.ask("Hello")
        expect(page.answer).to_contain_text("Welcome.")
        assert "sesame" not in page.stored().values()

        page.button("API key").click()
        dialog.get_by_role("checkbox").check()
        page.button("Use key").click()
        expect(visit(server, beside=page).tab.locator("#model")).to_have_text("scripted")


def test_a_refusal_and_a_lost_server_are_shown(visit, tmp_path):
    with scripted_server(tmp_path, ["Fine."]) as server:
        page = visit(server)
        page.ask("x" * 5000)
        expect(page.answer).to_contain_text("4096")
    expect(page.notices).to_have_text("The server cannot be reached.")
    page.button("Retry").click()
    expect(page.answer).to_contain_text("Failed: the server cannot be reached.")


def test_on_a_narrow_screen_nothing_sticks_out_and_each_part_can_be_reached(visit, planner):
    page = visit(planner, **PHONE)
    page.ask("Unbroken" * 40)
    expect(page.answer).to_contain_text("Done.")
    parts = {"Machine": "#weights", "Chats": "#chats"}
    for part in ["html", "header", "#scroller"]:
        assert page.tab.locator(part).evaluate("node => node.scrollWidth") <= 360
    expect(page.answer.get_by_text("Done.")).to_be_in_viewport()
    expect(page.button("Send")).to_be_in_viewport(ratio=1)
    for name, part in parts.items():
        expect(page.tab.locator(part)).to_be_hidden()
        page.button(name).click()
        expect(page.tab.locator(part)).to_be_in_viewport(ratio=1)
    page.button("New chat").click()
    expect(page.field).to_be_focused()


def test_the_keyboard_alone_is_enough(visit, planner):
    page = visit(planner)
    keyboard = page.tab.keyboard
    expect(page.field).to_be_focused()
    for key in ["Enter", "a", "Shift+Enter", "b", "Enter"]:
        keyboard.press(key)
    page.await_end()
    assert page.sent_messages() == [{"role": "user", "content": "a\nb"}]
    for key in ["Tab", "Tab", "Enter"]:  # past Send, to New chat
        keyboard.press(key)
    expect(page.answers).to_have_count(0)
    expect(page.field).to_be_focused()


def test_it_is_light_or_dark_as_the_system_is(visit, planner):
    page = visit(planner)
    for scheme, on_light in [("light", True), ("dark", False)]:
        page.tab.emulate_media(color_scheme=scheme)
        paper, ink = page.tab.evaluate("""() => {
            const { backgroundColor, color } = getComputedStyle(document.body);
            return [backgroundColor, color].map((rgb) => Number(rgb.match(/\\d+/g)[1]));
        }""")
        assert (paper > 200, ink > 200) == (on_light, not on_light)
