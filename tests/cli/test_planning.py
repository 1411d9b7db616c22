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


DESKTOP = ["--gpu", "rtx3090", "--ram", "64GiB"]


def plan_of(*words):
    return json.loads(output_of("plan", *CPU_KERNELS, *words, "--json"))


def test_a_link_is_no_newer_than_its_card():
    def rate(card, slot):
        words = [SPILLWAY, "plan", *CPU_KERNELS, "--shape", "llama-3.1-70b", "--ram", "64GiB"]
        plan = json.loads(run([*words, "--gpu", card, "--pcie", slot, "--json"]).stdout)
        return plan["decode"]["tokens_per_second"]

    assert rate("rtx2080ti", "5x2") == rate("rtx2080ti", "3x2")
    assert rate("rtx3090", "5x2") == rate("rtx3090", "3x4") > rate("rtx3090", "3x2")
    assert rate("rtx5090", "5x2") == rate("rtx5090", "3x8")


def test_a_file_on_another_card_is_called_a_projection():
    words = ["plan", "-m", story_model("stories-wide-Q8_0"), *DESKTOP]
    assert "A projection from data sheets" in output_of(*words)
    assert "projection" in json.loads(output_of(*words, "--json"))["note"]


# The data sheets' 10^12 operations a second, and the shares of them that docs/planning.md states.
@pytest.mark.parametrize(
    ("card", "products", "rate"),
    [
        ("rtx4090", "int8", 661 * 0.3),
        ("rtx4090", "fixed", 165 * 0.8),
        ("rtx2080ti", "fixed", 13.4 * 0.8),
        ("rtx2080ti", "cublas-fp16", 53.8 * 0.8),
    ],
)
def test_a_prompt_is_projected_at_the_rate_of_the_products_that_would_run(card, products, rate):
    def speed(*words):
        plan = plan_of("--shape", "llama-3.1-8b", "--ram", "64GiB", *words)
        return next(row for row in plan["prompts"] if row["tokens"] == 4096)["tokens_per_second"]

    chosen = speed("--gpu", card, "--set", f"kernels.device.options.products={products}")
    assert chosen / speed("--gpu", "rtx4090") == pytest.approx(rate / (661 * 0.3), rel=0.02)


def test_a_shape_is_planned_as_its_file_is(tmp_path):
    shape = ["--shape", "tiny-glm5-next", "--type", "q8_0"]
    output_of("synth", *shape, "-o", tmp_path / "tiny.gguf")
    tight = [*DESKTOP, "--set", "tiers.device.experts=4MB", "--set", "tiers.host.experts=4MB"]
    without_file = plan_of(*shape, *tight)
    assert "projection" in without_file["note"]
    assert without_file["bytes"]["storage"] > 0
    assert without_file == plan_of("-m", tmp_path / "tiny.gguf", *tight)


def test_the_table_has_the_published_sizes_and_the_figures_of_each_shapes_own_plan():
    table = plan_of("--all", *DESKTOP)
    assert "projection" in table["note"]
    rows = {row["shape"]: row for row in table["models"]}
    published_gigabytes = {
        "llama-3.1-70b": 42.5,
        "qwen3.8-flash-next": 111,
        "glm-5.3-flash": 109,
        "deepseek-v4-flash": 87,
        "mimo-v2-flash": 167,
        "kimi-k2": 339,
    }
    for shape, gigabytes in published_gigabytes.items():
        assert rows[shape]["file_bytes"] == pytest.approx(gigabytes * 1e9, rel=0.01)
    dense, kimi = rows["llama-3.1-70b"], rows["kimi-k2"]
    assert dense["typical_tokens_per_second"] == dense["tokens_per_second"]
    assert kimi["typical_tokens_per_second"] > kimi["tokens_per_second"]
    assert kimi["upgrades"][0]["what"] == "a drive twice as fast"

    alone = plan_of("--shape", "kimi-k2", *DESKTOP)
    assert alone["decode"]["tokens_per_second"] == kimi["tokens_per_second"]
    assert alone["typical_decode"]["tokens_per_second"] == kimi["typical_tokens_per_second"]
    faster = plan_of("--shape", "kimi-k2", *DESKTOP, "--drive-speed", 7)
    assert faster["decode"]["tokens_per_second"] == kimi["upgrades"][0]["tokens_per_second"]


def test_a_model_that_would_not_run_keeps_its_row():
    table = output_of("plan", *CPU_KERNELS, "--all", *DESKTOP, "--filled", 400_000, "--ram", "8GiB")
    rows = {line.split()[0]: line for line in table.splitlines() if " GB " in line}
    assert "would not run" in rows["llama-3.1-70b"]
    assert "would not run" not in rows["deepseek-v4-flash"]
    assert "projection" in table


def test_a_stated_drive_needs_no_other_hardware():
    flags = ["--shape", "tiny-llama", "--vram", "256MiB", "--ram", "512MiB", "--drive-speed", 1e-4]
    flags += ["--set", "tiers.device.weights=0", "--set", "tiers.host.weights=0"]
    decode = plan_of(*flags)["decode"]
    assert decode["tokens_per_second"] == pytest.approx(1e5 / decode["traffic"]["drive"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shape", "kimi"], "kimi-k2"),
        (["--all", "-m", "a.gguf"], "only one of"),
        (["--all", "--shape", "kimi-k2"], "only one of"),
        (["--type", "Q8_0"], "needs --shape"),
        (["--all", "--gpu", "rtx3090", "--ram-speed", "3200"], "in GB/s"),
        (["--all", "--drive-speed", "7000"], "in GB/s"),
        (["--all", "--type", "Q9"], "no mix"),
        (["--all", *DESKTOP, "--set", "kernels.device.options.products=fp8"], "no rate for fp8"),
        (["--all", *DESKTOP, "--set", "kernels.device.options.products=[int8, fixed]"], "2 values"),
        (["--shape", "kimi-k2", "--skip-threshold", "0.9"], "a shape has none"),
        (["--all", "--gpu", "rtx3060", "--ram", "1GiB"], "none of the models would run"),
    ],
)
def test_plan_refuses_what_a_shape_cannot_do(flags, message):
    result = run([SPILLWAY, "plan", *CPU_KERNELS, *flags])
    assert result.returncode == 2
    assert message in result.stderr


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
