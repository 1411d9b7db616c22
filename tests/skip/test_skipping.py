"""What a run does with skipped blocks, and how skip-policy picks them."""

import json

import pytest
from skip_helpers import (
    BLOCK_BYTES,
    SAMPLE,
    STREAMED,
    json_of,
    option,
    profile_of,
    refusal,
    silenced_model,
    story,
    whole_layers,
)

MIXED = [(0, "attention"), (2, "attention"), (3, "feed_forward")]
NO_DRAFTS = ["--set", "policies.draft.plugin=none"]


def bytes_per_pass(result):
    return sum(result["stats"]["bytes"].values()) / result["stats"]["passes"]


@pytest.mark.parametrize("threshold", [1, 0])
def test_a_threshold_of_one_or_zero_changes_nothing(tmp_path, threshold):
    # Even a layer whose output is its input stays.
    model = silenced_model(tmp_path, whole_layers(2))
    plain, _ = story(model=model)
    result, log = story("--skip-threshold", threshold, model=model)
    assert result["logits_hash"] == plain["logits_hash"]
    assert result["stats"]["bytes"] == plain["stats"]["bytes"]
    assert "skipping" not in log


@pytest.mark.parametrize("rule", [["--skip-threshold", 0.9999], option("layers", 1)])
def test_the_most_similar_layer_goes_but_never_the_first_or_last(tmp_path, rule):
    model = silenced_model(tmp_path, whole_layers(0, 2, 4))
    plain, _ = story(model=model)
    result, log = story(*rule, model=model)
    assert result["logits_hash"] == plain["logits_hash"]
    assert bytes_per_pass(plain) - bytes_per_pass(result) == sum(BLOCK_BYTES.values())
    assert "skipping 2 of 10 blocks" in log
    assert "The cost was not measured" in log


def test_a_low_threshold_leaves_the_first_and_last_layers(tmp_path):
    expected, _ = story(model=silenced_model(tmp_path, whole_layers(1, 2, 3)))
    assert story("--skip-threshold", 0.01)[0]["logits_hash"] == expected["logits_hash"]


@pytest.mark.parametrize(
    "blocks",
    [MIXED, [(layer, "attention") for layer in range(5)], whole_layers(*range(5))],
    ids=["mixed", "all-attention", "everything"],
)
def test_the_blocks_that_stay_find_their_own_whole_kv_cache(tmp_path, blocks):
    expected, _ = story(model=silenced_model(tmp_path, blocks))
    drafts = ["--set", "policies.draft={plugin: draft-lookup, nodes: 9}"]
    for way in ([], ["--set", "pass_tokens=2"], [*STREAMED, *drafts]):
        result, _ = story(*profile_of(tmp_path, blocks), *way)
        assert result["logits_hash"] == expected["logits_hash"], way


def test_skipped_weights_get_no_memory(tmp_path):
    whole, _ = json_of("plan", "--vram", "8MiB")
    less, _ = json_of("plan", "--vram", "8MiB", *profile_of(tmp_path, MIXED))
    saved = sum(whole["bytes"].values()) - sum(less["bytes"].values())
    assert saved == sum(BLOCK_BYTES[kind] for _, kind in MIXED)
    # Three caches in place of five.
    assert less["resident_context"] > 1.6 * whole["resident_context"]


def test_all_that_is_skipped_comes_off_the_slowest_road(tmp_path):
    whole = story(*STREAMED, *NO_DRAFTS)[0]["stats"]
    less = story(*STREAMED, *NO_DRAFTS, *profile_of(tmp_path, MIXED))[0]["stats"]
    saved = {tier: (whole["bytes"][tier] - less["bytes"][tier]) / 150 for tier in whole["bytes"]}
    assert sum(saved.values()) == sum(BLOCK_BYTES[kind] for _, kind in MIXED)
    # The faster tiers stay full, to within a tile.
    assert max(abs(saved["device"]), abs(saved["host"])) <= 16 * 1024


def test_a_budget_takes_the_last_point_within_it():
    profile = json.loads(SAMPLE.read_text())
    for before, point in zip([None, *profile["points"]], profile["points"], strict=False):
        rise = 100 * (point["perplexity"] / profile["perplexity"] - 1)
        _, log = story("--skip-profile", SAMPLE, "--skip-budget", rise + 0.01)
        assert f"skipping {point['blocks']} of 10" in log
        assert f"perplexity {point['perplexity']:.3f} against {profile['perplexity']:.3f}" in log
        assert f"KL divergence {point['kl_divergence']:.4f}" in log
        _, log = story("--skip-profile", SAMPLE, "--skip-budget", rise - 0.01)
        assert (f"skipping {before['blocks']} of 10" if before else "no point") in log


def test_a_profile_is_refused_for_a_model_of_the_same_name_and_shape(tmp_path):
    model = silenced_model(tmp_path, [(3, "feed_forward")])
    message = refusal("run", "-p", "Once", "--skip-profile", SAMPLE, model=model)
    assert f"{SAMPLE} belongs to another model" in message


def test_a_profile_saved_on_windows_reads_the_same(tmp_path):
    saved = tmp_path / "windows.json"
    saved.write_text(SAMPLE.read_text(), encoding="utf-8-sig", newline="\r\n")
    hashes = {
        story("--skip-profile", path, *option("point", 2))[0]["logits_hash"]
        for path in (SAMPLE, saved)
    }
    assert len(hashes) == 1


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "no valid skip profile"),
        (lambda text: text[: len(text) // 2], "no valid skip profile"),
        (lambda text: "[" * 500_000 + "]" * 500_000, "no valid skip profile"),
        (lambda text: text + " " * 2**20, "larger than 1 MiB"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2"),
        (lambda text: text.replace('"layer": ', '"layer": 9'), "which the model lacks"),
        (lambda text: text.replace('"layer": ', '"layer": -1'), "no whole number"),
        (lambda text: text.replace('"blocks": ', '"blocks": 9'), "more blocks than are ranked"),
        (lambda text: text.replace('"attention"', '"experts"'), "unknown kind"),
        (lambda text: text.replace('"kl_divergence"', '"kl"'), "kl_divergence"),
    ],
)
def test_a_damaged_profile_is_refused_by_name(tmp_path, damage, cause):
    path = tmp_path / "damaged.json"
    path.write_text(damage(SAMPLE.read_text()))
    message = refusal("run", "-p", "Once", "--skip-profile", path, *option("point", 1))
    assert str(path) in message
    assert cause in message


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--skip-threshold", 1.5], "from 0 to 1"),
        (option("layers", 4), "has 3 between its first and its last"),
        (["--skip-threshold", 0.9, "--skip-profile", SAMPLE], "only one of"),
        (["--skip-budget", 5], "need a profile"),
        (["--skip-profile", SAMPLE, *option("point", 99)], "has no point 99"),
        (["--skip-profile", "missing.json"], "missing.json cannot be read"),
    ],
)
def test_rules_that_cannot_be_followed_are_refused(flags, cause):
    assert cause in refusal("run", "-p", "Once", *flags)
