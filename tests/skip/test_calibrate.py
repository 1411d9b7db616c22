"""`spillway calibrate`, held against `perplexity` and `plan`."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from programs import CPU_KERNELS, command, data_file, run, story_model
from skip_helpers import BLOCK_BYTES, SAMPLE, STREAMED, json_of, option, refusal, silenced_model


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "wiki.txt"
    path.write_text(data_file("wikitext-2/wiki.test.raw").read_text()[:20_000])
    return ["-f", path, "-c", 100, "--chunks", 4]


@pytest.fixture(scope="module")
def calibrated(text, tmp_path_factory):
    path = tmp_path_factory.mktemp("profile") / "profile.json"
    done = run(command("calibrate", story_model(), *text, "-o", path, "--most", 50, *STREAMED))
    assert done.returncode == 0, done.stderr
    return path, json.loads(path.read_text()), done


def test_each_point_is_what_a_run_with_it_measures(text, calibrated):
    path, profile, _ = calibrated
    assert len(profile["points"]) >= 3
    whole = json_of("perplexity", *text)[0]
    assert profile["perplexity"] == pytest.approx(whole["perplexity"], rel=1e-5)
    for row, point in enumerate(profile["points"], 1):
        flags = ["--skip-profile", path, *option("point", row)]
        scored = json_of("perplexity", *text, *flags)[0]
        assert point["perplexity"] == pytest.approx(scored["perplexity"], rel=1e-5)
        skipped = profile["ranking"][: point["blocks"]]
        assert point["bytes"] == sum(BLOCK_BYTES[block["kind"]] for block in skipped)
        assert point["kl_divergence"] > 0
        assert 0 <= point["top_agreement"] < 1
    assert profile["points"][-1]["bytes"] >= profile["block_bytes"] / 2
    assert profile["points"][-1]["tokens_per_second"] > profile["tokens_per_second"]


def test_it_says_its_cost_and_prints_a_row_for_each_point(calibrated):
    _, profile, done = calibrated
    assert "trials and" in done.stderr
    rows = done.stdout.splitlines()[1:]
    for row, point in zip(rows, [profile, *profile["points"]], strict=True):
        assert f"{point['perplexity']:.3f}" in row


def test_it_writes_the_format_of_the_sample(calibrated):
    profile, sample = calibrated[1], json.loads(SAMPLE.read_text())
    assert profile.keys() == sample.keys()
    assert profile["points"][0].keys() == sample["points"][0].keys()
    assert all(profile[key] == sample[key] for key in ("format", "version", "fingerprint"))


def test_blocks_that_do_nothing_rank_first_and_cost_nothing(text, tmp_path):
    idle = {(1, "attention"), (4, "feed_forward")}
    model = silenced_model(tmp_path, idle)
    profile, _ = json_of("calibrate", *text, "-o", tmp_path / "p.json", "--most", 19, model=model)
    assert {(block["layer"], block["kind"]) for block in profile["ranking"]} == idle
    assert profile["points"][-1]["perplexity"] == profile["perplexity"]
    assert profile["points"][-1]["kl_divergence"] < 1e-9
    assert profile["points"][-1]["top_agreement"] == 1


def test_the_test_text_plays_no_part_in_the_ranking_nor_the_reverse(tmp_path):
    # Of two chunks, the first is tested on and the second ranked with.
    def calibrate(first, second):
        flags = ["-p", " ".join([first] * 100 + [second] * 100), "-c", 100, "--most", 90]
        return json_of("calibrate", *flags, "-o", tmp_path / "p.json")[0]

    usual, other_test, other_ranking = (
        calibrate(*words) for words in (("the", "and"), ("was", "and"), ("the", "Lily"))
    )
    assert (usual["ranking_chunks"], usual["test_chunks"]) == (1, 1)
    assert usual["ranking"] == other_test["ranking"] != other_ranking["ranking"]
    assert usual["perplexity"] == other_ranking["perplexity"] != other_test["perplexity"]


def test_the_comparison_finds_the_ranking_better_where_no_whole_layer_is_idle(text, tmp_path):
    model = silenced_model(tmp_path, [(0, "attention"), (4, "feed_forward")])
    path = tmp_path / "p.json"
    profile, _ = json_of("calibrate", *text, "-o", path, "--most", 19, model=model)
    script = Path(__file__).with_name("compare_rules.py")
    words = [sys.executable, script, path, "-m", model, "-f", text[1], *CPU_KERNELS]
    done = run(words)
    assert done.returncode == 0, done.stdout + done.stderr
    profile["points"][-1]["perplexity"] *= 1000
    path.write_text(json.dumps(profile))
    assert "cosine rule is better" in run(words).stdout


def test_a_pipeline_may_name_the_profile_that_is_being_made(text, tmp_path):
    config = tmp_path / "mine.yaml"
    config.write_text("policies: {skip: {plugin: skip-policy, options: {profile: p.json}}}\n")
    json_of("calibrate", *text, "-o", tmp_path / "p.json", "--config", config)
    json_of("perplexity", *text, "--config", config)


def test_an_interrupted_calibration_leaves_the_old_profile(text, tmp_path):
    path = tmp_path / "p.json"
    path.write_text(SAMPLE.read_text())
    model = story_model("stories-wide-Q8_0")
    words = command("calibrate", model, *text, "-o", path, "--rank-chunks", 30, "--most", 90)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "calibrating" in line)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert path.read_text() == SAMPLE.read_text()
    assert list(tmp_path.iterdir()) == [path]


def test_a_folder_without_room_is_refused_before_the_work(text, tmp_path):
    mount = 'mount -t tmpfs -o size=4k none "$0" && exec "$@"'
    in_a_small_folder = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if run([*in_a_small_folder, "true"]).returncode != 0:
        pytest.skip("needs user namespaces")
    words = command("calibrate", story_model(), *text, "-o", tmp_path / "p.json")
    done = run([*in_a_small_folder, *words])
    assert done.returncode == 2, done.stderr
    assert "has room for" in done.stderr
    assert "calibrating" not in done.stderr


@pytest.mark.parametrize("notes", ["precious", 'Its "format" is "spillway-skip-profile".'])
def test_a_file_that_is_no_profile_is_never_replaced(text, tmp_path, notes):
    path = tmp_path / "notes.txt"
    path.write_text(notes)
    assert "is no skip profile" in refusal("calibrate", *text, "-o", path)
    assert path.read_text() == notes


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-o", "no/such/folder/p.json"], "cannot write no/such/folder/p.json"),
        (["--most", 100], "percentage"),
        (["--rank-chunks", 0], "1 or more"),
        (["--skip-threshold", 0.9], "whole model"),
        (["-c", 9000], "fills one chunk"),
    ],
)
def test_what_cannot_work_is_refused(text, tmp_path, flags, cause):
    assert cause in refusal("calibrate", *text, "-o", tmp_path / "p.json", *flags)
    assert not list(tmp_path.iterdir())
