"""What the chat page needs of the server: its files, /status and a prompt's progress."""

import json
import re

import pytest
from programs import command, run, story_model
from serving import Server

SHORT = {"prompt": "Once", "max_tokens": 1}


def test_the_page_needs_no_key_but_the_status_does():
    with Server(story_model(), "--api-key", "k") as server:
        page = server.fetch("GET", "/")
        assert page.headers["Content-Type"] == "text/html; charset=utf-8"
        policy = page.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none';")
        assert not re.search(r"unsafe|\*|http", policy)
        files = re.findall(r'"(page/.*?)"', page.text)
        assert {server.fetch("GET", f"/{file}").status for file in files} == {200}
        assert server.fetch("GET", "/page/../status").status == 401
        assert server.fetch("GET", "/status").status == 401
        assert server.fetch("GET", "/status", headers={"x-api-key": "k"}).status == 200


@pytest.mark.parametrize(
    ("flags", "origin", "host", "status"),
    [
        ((), "http://localhost:80", "localhost:80", 200),
        ((), "http://localhost:3000", "localhost:80", 403),
        ((), "http://page.example", "page.example", 403),
        (("--api-key", "k"), "https://page.example", "page.example", 200),
    ],
)
def test_only_the_servers_own_page_may_post_unasked(flags, origin, host, status):
    with Server(story_model(), *flags) as server:
        headers = {"Origin": origin, "Host": host, "x-api-key": "k"}
        response = server.fetch("POST", "/v1/completions", SHORT, headers)
    assert response.status == status
    assert status == 200 or "origin_not_allowed" in response.text


def test_the_status_says_where_the_weights_are_and_what_the_last_passes_moved():
    caps = "tiers={tile: 16KiB, device: {weights: 200KiB}, host: {weights: 300KiB}}"
    flags = ["--set", caps, "--set", "policies.draft.plugin=none"]
    planned = json.loads(run(command("plan", story_model(), "--json", *flags)).stdout)["bytes"]
    with Server(story_model(), *flags) as server:
        server.complete("Once")
        status = json.loads(server.fetch("GET", "/status").text)
    (gpu,) = status["gpus"]
    assert gpu["is_cpu"]
    tiers = {"device": gpu, "host": status["ram"], "storage": status["storage"]}
    assert {name: tier["weight_bytes"] for name, tier in tiers.items()} == planned
    # Each pass reads what lies on the drive, and computes that and the rest.
    share = status["drive"]["bytes_per_second"] / status["cpu"]["bytes_per_second"]
    assert share == pytest.approx(planned["storage"] / sum(planned.values()), rel=0.2)
    assert all(0 < road["busy"] <= 1 for road in (gpu["link"], status["cpu"], status["drive"]))


def progress_of(server, prompt, **parameters):
    chunks = server.complete(prompt, max_tokens=1, stream=True, extra_body=parameters)
    return [chunk.prompt_progress for chunk in chunks if hasattr(chunk, "prompt_progress")]


@pytest.mark.parametrize("pass_tokens", [256, 4096])
def test_a_stream_reports_its_way_through_the_prompt_even_within_one_pass(pass_tokens):
    with Server(story_model(), "-c", 4096, "--set", f"pass_tokens={pass_tokens}") as server:
        assert progress_of(server, [378] * 200) == []
        reports = progress_of(server, [378] * 200 + [261] * 1300, return_progress=True)
    assert {(report["total"], report["cache"]) for report in reports} == {(1500, 200)}
    processed = [report["processed"] for report in reports]
    assert processed == sorted(set(processed))
    assert processed[0] == 200
    assert 1100 < processed[-1] <= 1500
    assert 4 <= len(reports) <= 100
