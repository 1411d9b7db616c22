"""What a batch keeps of its finished lines."""

import json

import pytest
from programs import CPU_KERNELS, SPILLWAY, TEST_PLUGINS, command, run

LAZY_GPU = TEST_PLUGINS / "lazy-gpu.so"
TIERS = {"device": CPU_KERNELS, "host": ["--set", f"kernels.device.plugin={LAZY_GPU}"]}
PAGE = 64


@pytest.fixture(params=TIERS)
def tier(request):
    """The last one that state can spill to."""
    return request.param


def cached_tokens(folder, shape, prompts, *flags, tier):
    model, lines, answers = (folder / name for name in ("model.gguf", "in.jsonl", "out.jsonl"))
    assert run([SPILLWAY, "synth", "--shape", shape, "-o", model]).returncode == 0
    requests = (
        {"custom_id": str(index), "method": "POST", "url": "/v1/completions", "body": body}
        for index, body in enumerate({"prompt": prompt, "max_tokens": 1} for prompt in prompts)
    )
    lines.write_text("\n".join(map(json.dumps, requests)))
    answers.unlink(missing_ok=True)
    flags = ("-f", lines, "-o", answers, "--parallel", 1, *flags)
    result = run(command("batch", model, *flags, kernels=TIERS[tier]))
    assert result.returncode == 0, result.stderr
    bodies = (json.loads(line)["response"]["body"] for line in answers.read_text().splitlines())
    return [body["usage"]["prompt_tokens_details"]["cached_tokens"] for body in bodies]


def test_what_it_keeps_does_not_grow_with_its_lines_unless_a_size_is_set(tmp_path, tier):
    prompts = [[10 + line % 40] * (PAGE + 1) for line in range(41)]
    assert cached_tokens(tmp_path, "tiny-llama", prompts, tier=tier)[-1] == 0
    roomy = ("--set", f"tiers.{tier}.state=64MiB")
    assert cached_tokens(tmp_path, "tiny-llama", prompts, *roomy, tier=tier)[-1] == PAGE


@pytest.mark.parametrize("shape", ["tiny-llama", "tiny-gpt-oss", "tiny-qwen4exp"])
def test_lines_that_take_turns_with_two_starts_reuse_both(tmp_path, tier, shape):
    prompts = [[10 + line % 2] * 2 * PAGE + [20 + line] * 8 for line in range(24)]
    # A checkpoint is kept once two prompts have parted.
    assert cached_tokens(tmp_path, shape, prompts, tier=tier)[4:] == [2 * PAGE] * 20
