"""Several devices, as the commands show them."""

import json

import pytest
from programs import SPILLWAY, STORY_PROMPT, command, run, story_model
from serving import Server

TWO = [
    *("--set", "kernels.device={count: 2, share: 0.5}"),
    *("--set", "tiers.device.weights=200KiB", "--vram", "6MiB,3MiB"),
]


def story(*flags):
    result = run(command("run", story_model(), "-p", STORY_PROMPT, "-n", 20, "-t", 0, *flags))
    assert result.returncode == 0, result.stderr
    return result


def test_the_answer_is_the_same_and_the_figures_and_the_trace_show_each(tmp_path):
    shared = story("--json", *TWO, "--trace", tmp_path / "trace.json")
    hashes = [json.loads(each.stdout)["logits_hash"] for each in (shared, story("--json"))]
    assert hashes[0] == hashes[1]
    assert "GPU 0: device" in shared.stderr
    assert "GPU 1: device" in shared.stderr
    events = json.loads((tmp_path / "trace.json").read_text())
    tracks = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    assert "cpu compute 1" in tracks
    for link in ("link", "link 1"):
        assert any(e["name"].startswith("tile") for e in events if e.get("tid") == tracks[link])


def test_the_metrics_and_the_status_show_each():
    with Server(story_model(), *TWO) as server:
        server.complete(STORY_PROMPT)
        metrics = server.metrics()
        status = json.loads(server.fetch("GET", "/status").text)
    assert [gpu["number"] for gpu in status["gpus"]] == [0, 1]
    for gpu in (0, 1):
        assert 0 < metrics[f'gpu_weight_bytes{{gpu="{gpu}"}}'] <= 200 * 1024
        assert metrics[f'gpu_link_bytes_total{{gpu="{gpu}"}}'] > 0


def plan(*flags, shape="llama-3.1-70b"):
    result = run([SPILLWAY, "plan", "--shape", shape, "--ram", "64GiB", "--json", *flags])
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_plan_says_what_a_second_card_would_give():
    one = plan("--gpu", "rtx3090")
    two = plan("--gpu", "rtx3090,rtx3090", "--pcie", "4x16,4x4")
    assert two == plan("--gpu", "rtx3090", "--gpu", "RTX 3090")
    assert one["bytes"]["host"] > 15e9
    assert two["bytes"]["device"] > 41e9
    assert two["secondary_gpus"][0]["bytes"] > 15e9
    assert two["decode"]["tokens_per_second"] > 3 * one["decode"]["tokens_per_second"]


def test_plan_leaves_out_a_card_that_would_not_help_and_says_why():
    assert plan("--gpu", "rtx3090,rtx3060", shape="llama-3.1-8b")["left_out"] == [
        "GPU 1 is left out: the model fits on GPU 0."
    ]
    shape = "qwen3.8-flash-next"
    narrow = plan("--gpu", "rtx4090,rtx3060", "--pcie", "4x16,3x1", shape=shape)
    assert "would not make this model faster" in narrow["left_out"][0]
    assert narrow["decode"] == plan("--gpu", "rtx4090", shape=shape)["decode"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--vram", "1GiB,5GiB"], "lists 2 sizes, and there is one device"),
        (["--vram", "1,5GiB"], "as in 1GiB or 1.5GiB"),
        (["--vram", "8GiB,"], "--vram"),
        (["--gpus", "0;1"], "--gpus"),
        (["--gpu", "rtx3090", "--pcie", "4x16,4x4"], "Give one for each card"),
    ],
)
def test_a_wrong_list_is_refused(flags, cause):
    result = run(command("plan", story_model(), *flags))
    assert result.returncode == 2
    assert cause in result.stderr
