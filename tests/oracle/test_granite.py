"""A trained mixture of experts. It comes through the hub's cache, as it does for a user."""

import json

import pytest
from programs import command, data_file, require, run
from replaying import replayed

GRANITE = "hf:ibm-granite/granite-3.1-1b-a400m-instruct"
KERNELS = ["--set", "kernels.device.plugin=kernels-cpu"]


def result_of(name, *flags):
    done = run(command(name, GRANITE, "--json", *flags, kernels=KERNELS), timeout=500)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def wikitext():
    listed = run(command("plan", GRANITE, kernels=KERNELS))
    require(listed.returncode == 0, f"{GRANITE}: {listed.stderr}")
    return data_file("wikitext-2/wiki.test.raw")


def test_its_perplexity_is_that_of_transformers(wikitext):
    result = result_of("perplexity", "-f", wikitext, "-c", 512, "--chunks", 1)
    assert result["perplexity"] == pytest.approx(6.536, rel=0.005)


def test_its_logits_do_not_depend_on_the_size_of_either_cache(wikitext):
    flags = ["--raw", "-p", wikitext.read_text()[:200], "-n", 4, "-t", 0]
    whole = result_of("run", *flags)
    # Its experts take 2.25 GiB.
    for device, host in [("300MiB", "auto"), ("600MiB", "900MiB"), ("20MiB", "40MiB")]:
        caches = ["--set", f"tiers.device.experts={device}", "--set", f"tiers.host.experts={host}"]
        result = result_of("run", *flags, *caches)
        assert result["logits_hash"] == whole["logits_hash"], (device, host)
        assert (result["stats"]["bytes"]["storage"] > 0) == (host != "auto")


def test_on_its_routing_the_policy_is_ahead_of_lru(wikitext, tmp_path):
    trace = tmp_path / "routing.jsonl"
    result_of("run", "--raw", "-p", wikitext.read_text()[:1000], "-n", 1, "--record-routing", trace)
    rows = [replayed(trace, percent) for percent in (5, 10, 20, 30, 40, 50)]
    assert rows[0]["experts"] == 24 * 32
    assert all(row["lru"] - 0.01 <= row["hit_rate"] <= row["best"] for row in rows)
    assert sum(row["hit_rate"] - row["lru"] for row in rows) > 0
