"""The routing of synthetic models, on which the benchmarks of the expert cache rest."""

import io
import json
import re
import struct
import sys

import gguf
import pytest
from programs import CPU_KERNELS, ROOT, SPILLWAY, command, run
from replaying import replayed

EXPERTS = 32
WITH_A_DENSE_LAYER = {
    "tiny-glm5-next",
    "tiny-deepseek2",
    "tiny-glm-dsa",
    "tiny-minimax-m3",
    "tiny-mimo2",
}


@pytest.mark.parametrize(
    ("shape", "mix", "layers", "chosen"),
    [
        ("tiny-qwen3moe", "Q4_0", 48, 4),
        ("tiny-gpt-oss", "MXFP4", 36, 2),
        ("tiny-qwen4exp", "UD-Q4_K_XL", 36, 4),
        ("tiny-glm5-next", "UD-Q2_K_XL", 36, 4),
        ("tiny-deepseek2", "Q4_K_M", 36, 4),
        ("tiny-glm-dsa", "Q4_K_M", 36, 4),
        ("tiny-deepseek4", "IQ2XXS-w2Q2K", 36, 4),
        ("tiny-minimax-m2", "Q4_K_M", 36, 4),
        ("tiny-minimax-m3", "Q4_K_M", 36, 4),
        ("tiny-mimo2", "Q4_K_M", 36, 4),
    ],
)
def test_random_tokens_touch_as_many_experts_as_chance_would(shape, mix, layers, chosen, tmp_path):
    tokens = 2 * EXPERTS // chosen
    model = ["--shape", shape, "--type", mix, "--layers", layers, "--folder", tmp_path]
    work = ["-n", tokens, "--filled", "1,256", "--prompts", tokens, "--repeats", 1, "--json"]
    spill = ["--set", "tiers.device.experts=16MB"]  # only a cache counts the choices
    result = run([SPILLWAY, "bench", *map(str, [*CPU_KERNELS, *spill, *model, *work])])
    assert result.returncode == 0, result.stderr
    by_chance = 1 - (1 - chosen / EXPERTS) ** tokens
    early, late, prompt = json.loads(result.stdout)["measurements"]
    for row in (early, late, prompt):
        count = row["experts"]["count"]
        assert count == (layers - (shape in WITH_A_DENSE_LAYER)) * EXPERTS
        # The share's deviation is 0.01, and a token that comes twice takes away as much.
        assert row["experts"]["touched"] / count == pytest.approx(by_chance, abs=0.04)


def write_folded(path, *flags):
    result = run([SPILLWAY, "synth", "--fold", "100KiB", "-o", path, *flags])
    assert result.returncode == 0, result.stderr


def unfolded(stored):
    """By the layout that folded_file.hpp gives."""
    size, count = struct.unpack_from("<2Q", stored, 16)
    rest = io.BytesIO(stored[-(-(32 + 24 * count) // 4096) * 4096 :])
    whole = bytearray()
    for offset, length, period in struct.iter_unpack("<3Q", stored[32 : 32 + 24 * count]):
        whole += rest.read(offset - len(whole))
        whole += (whole[-period:] * (length // period + 1))[:length]
    whole += rest.read()
    assert len(whole) == size
    return whole


@pytest.mark.parametrize("mix", ["Q4_K_M", "EVERY"])
def test_a_folded_file_runs_as_the_whole_file_that_it_stands_for(mix, tmp_path):
    folded, whole = tmp_path / "folded.gguf", tmp_path / "whole.gguf"
    write_folded(folded, "--shape", "tiny-qwen3moe", "--type", mix)
    whole.write_bytes(unfolded(folded.read_bytes()))
    assert folded.stat().st_size < whole.stat().st_size / 3
    for tensor in gguf.GGUFReader(whole).tensors if mix != "EVERY" else []:
        if tensor.name.endswith("_exps.weight"):
            sizes = gguf.dequantize(tensor.data, tensor.tensor_type).std(axis=(1, 2))
            assert sizes == pytest.approx(sizes[0], rel=0.1), tensor.name

    def logits_hash(model, *flags):
        result = run(
            command("run", model, "--raw", "-p", "Hello", "-n", 8, "-t", 0, "--json", *flags)
        )
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["logits_hash"]

    drive = ["--config", ROOT / "configs/simulated-drive.yaml"]
    caches = ["--set", "tiers.device.experts=3MB", "--set", "tiers.host.experts=4MB"]
    assert logits_hash(folded, *drive, *caches) == logits_hash(whole)


def test_a_folded_file_is_refused_without_a_simulated_drive(tmp_path):
    write_folded(tmp_path / "folded.gguf", "--shape", "tiny-qwen3moe")
    result = run(command("run", tmp_path / "folded.gguf", "-p", "Hello"))
    assert result.returncode == 2
    assert "folded file" in result.stderr
    assert "simulated-drive.yaml" in result.stderr


def rehearse(script, name, folder, *more):
    flags = ["--rehearse", "--program", SPILLWAY, "--folder", folder, *more]
    result = run([sys.executable, ROOT / "bench" / script, name, *flags], timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    assert not list(folder.iterdir())
    return result.stdout


def test_the_benchmark_of_experts_can_be_rehearsed(tmp_path):
    assert "of 128 experts touched" in rehearse("experts.py", "gpt-oss", tmp_path)


def test_the_headline_benchmark_writes_its_figures(tmp_path):
    (tmp_path / "models").mkdir()
    rehearse("headline.py", "readme", tmp_path / "models", "--output", tmp_path)
    result = json.loads((tmp_path / "headline.json").read_text())
    assert (result["rehearsal"], result["failed"]) == (True, [])
    works = {figure["work"] for figure in result["figures"]}
    assert works >= {"decode after 16", "prompt of 4096", "first token"}


def test_the_benchmarks_for_desktops_can_be_rehearsed(tmp_path):
    assert "instructions: avx2" in rehearse("desktop.py", "desktop", tmp_path)
    assert rehearse("desktop.py", "formats", tmp_path).count("medians in tok/s: spillway") == 3
    assert rehearse("desktop.py", "passes", tmp_path).count("times as long as") == 4


def test_the_benchmark_of_simulated_cards_can_be_rehearsed(tmp_path):
    assert rehearse("devices.py", "cards", tmp_path).count("prompt of 4096") == 2


def test_the_benchmark_of_deepseek_can_be_rehearsed(tmp_path):
    assert "% of the limit" in rehearse("large.py", "deepseek", tmp_path)


def test_a_scripted_head_is_right_as_often_as_it_is_asked_to_be(tmp_path):
    report = rehearse("heads.py", "vram", tmp_path)
    rows = re.findall(r"right (\d+)% .* one guess a pass.* (\S+) drafted, (\S+) accepted", report)
    assert len(rows) == 2, report
    for percent, drafted, accepted in rows:
        # Of about 150 guesses, the share's deviation is up to 0.04.
        assert float(accepted) / float(drafted) == pytest.approx(int(percent) / 100, abs=0.12)


def test_the_benchmark_of_a_context_that_overflows_can_be_rehearsed(tmp_path):
    report = rehearse("prefix_caching.py", "overflow", tmp_path)
    found = re.search(r"(\S+) GB of weights spill, beside (\S+) GB of cache in RAM", report)
    assert min(map(float, found.groups())) > 0, report


def test_two_builds_can_be_compared_by_turns(tmp_path):
    report = rehearse("builds.py", "qwen3", tmp_path, "--against", SPILLWAY)
    assert re.search(r"each round:( \S+%){16}\n", report), report


# What LRU hits with 20, 30 and 50% cached: by chance, and in Kimi-Linear's published routing.
@pytest.mark.parametrize(("skew", "hits"), [(0, [0.18, 0.28, 0.48]), (1.35, [0.67, 0.78, 0.90])])
def test_skew_gives_the_hits_of_a_trained_model(skew, hits, tmp_path):
    trace = tmp_path / "routing.jsonl"
    model = ["--shape", "narrow-qwen3moe", "--layers", 6, "--skew", skew, "--folder", tmp_path]
    work = ["-n", 1, "--filled", 1, "--prompts", 256, "--repeats", 1, "--record-routing", trace]
    result = run([SPILLWAY, "bench", *map(str, [*CPU_KERNELS, *model, *work])])
    assert result.returncode == 0, result.stderr
    found = [replayed(trace, percent)["lru"] for percent in (20, 30, 50)]
    assert found == pytest.approx(hits, abs=0.04)
