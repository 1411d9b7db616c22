"""plan, synth and bench. What bench measures is not checked here, only that it adds up."""

import json

import pytest
from programs import CPU_KERNELS, SPILLWAY, command, run, story_model


def output_of(*words):
    result = run([SPILLWAY, *map(str, words)])
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_plan_places_the_bytes_as_a_run_does():
    budgets = ["--set", "tiers.device.weights=1MB", "--set", "tiers.host.weights=1MB", "--json"]
    model = story_model("stories-wide-Q4_K_M")
    traffic = json.loads(run(command("plan", model, *budgets)).stdout)["decode"]["traffic"]
    served = json.loads(run(command("run", model, *budgets, "-n", 1, "-p", "A")).stdout)
    assert served["stats"]["bytes"] == {
        "device": traffic["device"],
        "host": traffic["link"] - traffic["drive"],
        "storage": traffic["drive"],
    }


def test_plan_predicts_for_other_hardware_and_says_what_would_help():
    words = ["plan", "-m", story_model("stories-wide-Q8_0"), "--gpu", "RTX 3090", "--json"]
    words += ["--set", "tiers.device.weights=0", "--set", "kernels.host.plugin=none"]
    plan = json.loads(output_of(*words, "--pcie", "3x8"))
    # PCIe 3 x8 carries 7.88 GB/s, of which copies reach four fifths.
    expected = 0.8 * 7.88e9 / plan["decode"]["traffic"]["link"]
    assert plan["decode"]["tokens_per_second"] == pytest.approx(expected, rel=0.001)
    assert plan["decode"]["bottleneck"] == "link"
    assert plan["upgrades"][0]["what"] == "a link twice as wide"


def test_bench_makes_its_own_model_and_removes_it(tmp_path):
    flags = ["--shape", "tiny-llama", "--folder", tmp_path, "-n", 4, "--prompts", "16,32"]
    result = json.loads(
        output_of("bench", *CPU_KERNELS, *flags, "--batch", 3, "--tree", 20, "--json")
    )
    rows = {row["work"]: row for row in result["measurements"]}
    tokens = {
        work: round(row["tokens_per_second"] * row["seconds_per_pass"])
        for work, row in rows.items()
    }
    assert tokens == {
        "decode after 16": 1,
        "decode 3 at once": 3,
        "tree of 20": 20,
        "prompt of 16": 16,
        "prompt of 32": 32,
    }
    assert list(tmp_path.iterdir()) == []


def test_bench_compares_pipelines_on_a_model_from_synth(tmp_path):
    output_of("synth", "--shape", "tiny-qwen3", "--type", "q8_0", "-o", tmp_path / "tiny.gguf")
    (tmp_path / "a.yaml").write_text("model: tiny.gguf")
    (tmp_path / "b.yaml").write_text("model: tiny.gguf\ntiers: {device: {weights: 0}}")
    files = [tmp_path / "a.yaml", tmp_path / "b.yaml"]
    table = output_of("bench", *CPU_KERNELS, "-n", 2, "--prompts", 0, "--compare", *files)
    resident, streamed = (line.split() for line in table.splitlines() if "decode after" in line)
    assert (resident[0], streamed[0]) == tuple(map(str, files))
    assert resident[7] != "-"
    assert streamed[7] == "-"


def test_the_benchmark_switch_of_run_takes_its_other_flags():
    flags = ["--benchmark", "-p", "Hello", "-t", 0, "-n", 4, "--json"]
    result = json.loads(output_of("-m", story_model(), *CPU_KERNELS, *flags))
    assert result["measurements"][0]["work"] == "decode after 16"
