"""`replay`, and the built-in policy on the routing of trained models."""

import json
import random
from pathlib import Path

import pytest
from programs import ROOT, SPILLWAY, command, data_file, run
from replaying import replayed

# What `run --record-routing` wrote in the first release that had it. Never edit it.
FROZEN = Path(__file__).with_name("routing-1.jsonl")
TOKEN = '{"tok": 0, "layers": [[0, 1], [2, 3]]}\n'

# Percent cached: LRU's and Belady's hits, as published with the traces.
PUBLISHED = {
    "kimi-linear-48b": {10: (54, 72), 20: (67, 84), 30: (78, 90), 50: (90, 96)},
    "qwen3-30b-a3b": {10: (50, 75), 20: (75, 90), 30: (89, 96), 50: (97, 97)},
}


def write_trace(path, tokens):
    path.write_text("".join(json.dumps({"layers": layers}) + "\n" for layers in tokens))
    return path


@pytest.mark.parametrize("name", PUBLISHED)
def test_on_real_routing_the_policy_is_ahead_of_lru_and_behind_the_best(name):
    trace = data_file(f"routing/{name}.jsonl")
    results = {percent: replayed(trace, percent) for percent in (5, 10, 20, 30, 40, 50)}
    for percent, expected in PUBLISHED[name].items():
        assert tuple(round(100 * results[percent][key]) for key in ("lru", "best")) == expected
    assert all(row["lru"] - 0.01 <= row["hit_rate"] <= row["best"] for row in results.values())
    assert sum(row["hit_rate"] - row["lru"] for row in results.values()) > 0


@pytest.mark.parametrize("percent", [3, 5, 20, 50])
def test_even_routing_hits_the_share_that_is_cached(percent, tmp_path):
    choose = random.Random(0).sample
    tokens = [[choose(range(64), 4) for _ in range(32)] for _ in range(600)]
    result = replayed(write_trace(tmp_path / "even.jsonl", tokens), percent)
    # Four slots hold what the layer before has just used. Chance adds three deviations.
    share = (result["cached"] - 4) / result["experts"]
    assert result["hit_rate"] >= share - 3 * (share * (1 - share) / (400 * 32 * 4)) ** 0.5
    assert (result["lru"] == 0) == (percent < 100 * 4 / 64)


def test_the_textbook_reference_string_gives_the_textbooks_hits(tmp_path):
    # With three frames, LRU has 12 faults in these 20 and Belady's rule has 9.
    pages = [7, 0, 1, 2, 0, 3, 0, 4, 2, 3, 0, 3, 2, 1, 2, 0, 1, 7, 0, 1]
    trace = write_trace(tmp_path / "pages.jsonl", [[[page]] for page in [9] * 10 + pages])
    result = replayed(trace, 30, "--set", "policies.prefetch.plugin=none")
    assert (result["hit_rate"], result["lru"], result["best"]) == (8 / 20, 8 / 20, 11 / 20)
    assert replayed(trace, 30, "--experts", "20")["cached"] == 6


def test_a_cache_smaller_than_one_choice_keeps_what_it_can(tmp_path):
    trace = write_trace(tmp_path / "same.jsonl", [[[0, 1, 2, 3]]] * 6)
    assert [replayed(trace, percent)["hit_rate"] for percent in (1, 50, 100)] == [0, 0.5, 1]


def test_the_frozen_recording_is_read_and_is_what_is_written_today(tmp_path):
    result = replayed(FROZEN, 100)
    assert (result["tokens"], result["experts"]) == (len(FROZEN.read_text().splitlines()), 16)
    model = ROOT / "tests/oracle/converted/qwen3moe.gguf"
    flags = ["--raw", "-p", "Once upon a time", "-n", 12, "-t", 0]
    done = run(command("run", model, *flags, "--record-routing", tmp_path / "new.jsonl"))
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "new.jsonl").read_text().split("\n")[0] == FROZEN.read_text().split("\n")[0]


def test_a_recording_is_replaced_only_by_a_whole_one(tmp_path):
    path = tmp_path / "old.jsonl"
    path.write_text(TOKEN * 50)
    model = ROOT / "tests/oracle/converted/qwen3moe.gguf"
    words = command("run", model, "--raw", "-p", "Hi", "-n", 2, "--record-routing", path)
    for flags in (["--regex", "("], ["--cache-dir", str(tmp_path / "state")]):
        assert run([*words, *flags]).returncode == 2
        assert path.read_text() == TOKEN * 50
    assert run(words).returncode == 0
    numbers = [json.loads(line)["tok"] for line in path.read_text().splitlines()]
    assert numbers == list(range(len(numbers))) != []


def test_a_file_as_an_editor_saves_it_gives_the_same(tmp_path):
    edited = tmp_path / "edited.jsonl"
    edited.write_bytes(b"\xef\xbb\xbf" + FROZEN.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    assert replayed(edited, 50) == replayed(FROZEN, 50)
    text = run([SPILLWAY, "replay", edited, "--cached", "0.5"]).stdout
    assert text.startswith("hit_rate {hit_rate:.4f}  lru {lru:.4f}".format(**replayed(FROZEN, 50)))


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("\n", [], "has no tokens"),
        (TOKEN + TOKEN[:20], [], "line 2 of"),
        ("[1, 2]", [], 'it needs "layers"'),
        (TOKEN + '{"layers": [[0, 1]]}', [], "has 1 layers, but the first token has 2"),
        (TOKEN + '{"layers": [[0, 1], [2]]}', [], "layer 1 chooses 1 experts, but 2"),
        ('{"layers": [[]]}', [], "layer 0 must be a list of 1 to 16"),
        ('{"layers": [[4, 4]]}', [], "chooses expert 4 twice"),
        ('{"layers": [[-1]]}', [], "chooses -1"),
        ('{"layers": [[1.5]]}', [], "chooses 1.5"),
        ('{"layers": [[4294967296]]}', [], "from 0 to 1023"),
        ('{"version": 2, "layers": [[1]]}', [], "version 2"),
        (TOKEN, ["--experts", "3"], "from 0 to 2"),
        (TOKEN, ["--experts", "5000"], "at most 1024"),
        (TOKEN, ["--cached", "20"], "such as 20% or 0.2"),
        (TOKEN, ["--cached", "0%"], "above 0"),
        (TOKEN, ["--cached", "%"], "--cached"),
        (TOKEN, ["--set", "policies.prefetch.plugin=storage-mmap"], "storage-mmap"),
        (None, [], "cannot read"),
    ],
)
def test_bad_input_is_refused_with_its_cause(text, flags, cause, tmp_path):
    path = tmp_path / "routing.jsonl"
    if text is not None:
        path.write_text(text)
    done = run([SPILLWAY, "replay", path, "--cached", "50%", *flags])
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
