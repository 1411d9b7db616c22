"""What --cache-dir keeps from one process for another."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import STORY_TEMPLATE, command, run, story_model
from serving import Server

STORY = "Lily went to the park with her dog. " * 12
CONTEXT = ["-c", 1024]


def serve(*flags):
    return Server(story_model(), *CONTEXT, *flags)


def tokens(seed, count=200):
    return random.Random(seed).choices(range(3, 512), k=count)


def ask(server, prompt, key="unset", **fields):
    """The tokens that were reused, and all that depends on the logits."""
    body = {"prompt": prompt, "max_tokens": 4, "temperature": 0, "logprobs": 3} | fields
    response = server.fetch("POST", "/v1/completions", body, {"Authorization": f"Bearer {key}"})
    assert response.status == 200, response.text
    answer = json.loads(response.text)
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"], answer["choices"]


def plain_answers(prompts):
    with serve() as server:
        return [ask(server, prompt, cache_prompt=False)[1] for prompt in prompts]


def await_pages(folder, count):
    deadline = time.monotonic() + 60
    while len(list(folder.glob("*/*/*.page"))) < count:
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_the_log_and_the_metrics_say_which_tier_a_prompt_came_from(tmp_path):
    flags = ["--cache-dir", tmp_path, "--set", "tiers.device.state=0"]
    with serve(*flags) as server:
        ask(server, tokens(1))
    with serve(*flags) as server:
        lines = []
        for seed in (1, 1, 2, 1):
            ask(server, tokens(seed))
            lines.append(server.await_line("127.0.0.1"))
        for tier, count in {"device": 192, "host": 7 + 199, "storage": 199}.items():
            server.await_metric(f'cached_tokens_by_tier_total{{tier="{tier}"}}', count)
        assert server.metrics()["state_host_bytes"] > 0
    assert "(199 cached: 0 VRAM, 0 RAM, 199 drive)" in lines[0]
    # The request before it wrote to a copy of the last page, and that page was idle meanwhile.
    assert "(199 cached: 192 VRAM, 7 RAM, 0 drive)" in lines[1]
    assert "(199 cached: 0 VRAM, 199 RAM, 0 drive)" in lines[3]


def test_state_stays_with_its_key_and_salt_when_the_keys_change_places(tmp_path):
    with serve("--cache-dir", tmp_path, "--api-key", "secret-a") as server:
        ask(server, tokens(1), "secret-a", cache_salt="pepper")
    with serve("--cache-dir", tmp_path) as server:
        assert ask(server, tokens(1), cache_salt="secret-a pepper")[0] == 0
    keys = ["--api-key", "secret-b", "--api-key", "secret-a"]
    with serve("--cache-dir", tmp_path, *keys) as server:
        askers = [("secret-b", "pepper"), ("secret-a", "other"), ("secret-a", "pepper")]
        found = [ask(server, tokens(1), key, cache_salt=salt)[0] for key, salt in askers]
        assert found == [0, 0, 199]
    for path in tmp_path.glob("*/*/*.page"):
        assert b"secret" not in path.read_bytes()


def test_a_server_that_is_killed_while_it_writes_leaves_what_the_next_can_use(tmp_path):
    prompts = [tokens(seed, 500) for seed in range(4)]
    for prompt in prompts:
        server = serve("--cache-dir", tmp_path)
        pages = len(list(tmp_path.glob("*/*/*.page")))
        connection = server.start("POST", "/v1/completions", {"prompt": prompt})
        await_pages(tmp_path, pages + 2)
        server.process.kill()
        server.final_log(-9)
        connection.close()
    with serve("--cache-dir", tmp_path) as server:
        found = [ask(server, prompt) for prompt in prompts]
    assert [answer for _, answer in found] == plain_answers(prompts)
    assert all(cached >= 128 for cached, _ in found)


def test_two_servers_share_a_directory_within_its_cap(tmp_path):
    flags = ["--cache-dir", tmp_path, "--cache-dir-size", "1MiB"]
    flags += ["--set", "tiers.device.state=0", "--set", "tiers.host.state=0"]
    prompts = [tokens(seed % 7) for seed in range(21)]
    with serve(*flags) as one, serve(*flags) as other:
        ask(one, tokens(99))
        await_pages(tmp_path, 4)
        assert ask(other, tokens(99))[0] == 199
        with ThreadPoolExecutor(2) as pool:
            both = list(pool.map(lambda s: [ask(s, p)[1] for p in prompts], (one, other)))
    assert both == [plain_answers(prompts)] * 2
    assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 1 << 20


def test_run_and_chat_go_on_from_an_earlier_process(tmp_path):
    flags = [
        *STORY_TEMPLATE,
        *CONTEXT,
        "-p",
        STORY,
        "-n",
        5,
        "-t",
        0,
        "--cache-dir",
        tmp_path / "new",
    ]
    words = command("run", story_model(), *flags, "--json")
    first, second = (json.loads(run(words, input="").stdout) for _ in range(2))
    prompt_tokens = first["stats"]["prompt_tokens"]
    assert [each["stats"]["cached_tokens"] for each in (first, second)] == [0, prompt_tokens - 1]
    assert first["logits_hash"] == second["logits_hash"]
    chat = run(command("chat", story_model(), *flags), input="")
    assert f"{prompt_tokens - 1} reused" in chat.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--cache-dir-size", "1GB"], "needs --cache-dir"), (["--cache-dir", ""], "--cache-dir")],
)
def test_half_a_cache_directory_is_refused(flags, message):
    done = run(command("run", story_model(), "-p", "A", *flags), input="")
    assert done.returncode == 2
    assert message in done.stderr
