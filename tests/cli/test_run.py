import json
import os
import signal
import struct
import subprocess

import pytest
from edited_model import with_metadata
from programs import (
    SPILLWAY,
    STORY_PROMPT,
    STORY_TEMPLATE,
    command,
    data_file,
    greedy_story,
    run,
    story_model,
)

GREEDY = ["-t", "0", "-c", "512"]
ENDLESS = [*GREEDY, "-c", "100000", "--ignore-eos", "-p", STORY_PROMPT]


def run_json(*flags, **options):
    result = run(command("run", story_model(), "--json", *flags), **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refusal(words):
    result = run(words, stdin=subprocess.DEVNULL)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count("\n") == 1, result.stderr
    return result.stderr


def test_standard_output_holds_only_the_text_and_the_last_line_has_the_figures():
    result = run(command("run", story_model(), *GREEDY, "-n", 40, "-p", STORY_PROMPT))
    assert len(result.stdout) > 80
    assert greedy_story().startswith(result.stdout.removesuffix("\n"))
    for part in ("tok/s", "GB/s", "bottleneck"):
        assert part in result.stderr.splitlines()[-1]


def test_json_counts_tokens_passes_and_bytes():
    answer = run_json(*GREEDY, "-n", 2, "-p", STORY_PROMPT, "--set", "tiers.device.weights=0")
    assert (answer["tokens"], answer["finish_reason"]) == ([432, 383], "length")
    stats = answer["stats"]
    assert (stats["prompt_tokens"], stats["generated_tokens"], stats["passes"]) == (5, 2, 2)
    layer = 64 * (64 + 32 + 32 + 64 + 3 * 172)
    assert stats["bytes"] == {"device": 0, "host": 2 * 4 * (5 * layer + 512 * 64), "storage": 0}


def test_the_prompt_is_the_same_from_a_flag_a_windows_file_or_a_pipe(tmp_path):
    (tmp_path / "prompt.txt").write_bytes(b"\xef\xbb\xbfOne day\r\nTom")
    flags = [*GREEDY, "-n", 3]
    expected = run_json(*flags, "-p", "One day\nTom")["logits_hash"]
    assert run_json(*flags, "-f", tmp_path / "prompt.txt")["logits_hash"] == expected
    for piped in ("One day\nTom", "One day\rTom"):
        assert run_json(*flags, input=piped)["logits_hash"] == expected


@pytest.mark.parametrize("text", ["--json", "-n", "--", "</s>"])
def test_a_prompt_stays_text(text):
    result = run([SPILLWAY, "tokenize", "-m", story_model(), "--no-bos", "-p", text])
    tokens = json.loads(result.stdout)
    assert len(tokens) > 1
    assert 2 not in tokens
    assert run_json("-n", 1, "-p", text)["stats"]["prompt_tokens"] == 1 + len(tokens)


def test_a_seed_repeats_a_sample_and_a_stop_string_ends_it():
    flags = ["-n", 40, "-t", "1", "-p", STORY_PROMPT, "--seed"]
    assert run_json(*flags, 1)["tokens"] == run_json(*flags, 1)["tokens"]
    assert run_json(*flags, 1)["tokens"] != run_json(*flags, 2)["tokens"]
    stopped = run_json(*GREEDY, "-p", STORY_PROMPT, "--stop", "ttle gi")
    assert (stopped["text"], stopped["finish_reason"]) == (", there was a li", "stop")


def test_the_template_gets_the_system_prompt_and_the_thinking_switch(tmp_path):
    (tmp_path / "t.jinja").write_text(
        "{% for m in messages %}{{ m.content }} {% endfor %}{{ 'a' if enable_thinking else 'no' }} time"
    )
    flags = [*GREEDY, "-n", 2, "--chat-template", tmp_path / "t.jinja", "--system", "Once"]
    for switch, text in (("--think", STORY_PROMPT), ("--no-think", "Once upon no time")):
        expected = run_json(*GREEDY, "-n", 2, "-p", text)["logits_hash"]
        assert run_json(*flags, switch, "-p", "upon")["logits_hash"] == expected


def test_a_template_may_stand_in_a_tokenizers_settings(tmp_path):
    settings = {"bos_token": "<s>", "chat_template": "Once {{ messages[0].content }} a time"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    flags = [*GREEDY, "-n", 2, "--chat-template", tmp_path / "tokenizer_config.json"]
    assert (
        run_json(*flags, "-p", "upon")["logits_hash"]
        == run_json(*GREEDY, "-n", 2, "-p", STORY_PROMPT)["logits_hash"]
    )


@pytest.mark.parametrize(
    ("flag", "name", "text", "cause"),
    [
        ("--chat-template", "t.jinja", "Q: {{ prompt }} A:", "leaves the user's message out"),
        ("--chat-template", "t.json", '{"bos_token": "<s>"}', 'no string "chat_template"'),
        ("--json-schema", "s.json", '{"name": "b", "schema": {"type": "object"}}', '"name" is no'),
        ("--json-schema", "s.json", '{"properties": {"b": {"type": "int"}}}', "#/properties/b."),
        ("--json-schema", "s.json", '{"title": "string", "year": "integer"}', '"year" is no'),
    ],
)
def test_a_file_that_cannot_do_its_job_is_refused(tmp_path, flag, name, text, cause):
    (tmp_path / name).write_text(text)
    assert cause in refusal(command("run", story_model(), "-p", "Hi", flag, tmp_path / name))


def test_a_form_that_the_length_cuts_off_is_said_to_be():
    words = command("run", story_model(), "-p", STORY_PROMPT, "--regex", "(a b ){20}")
    assert "cut off by -n" in run([*words, "-n", "3"]).stderr
    assert "cut off" not in run([*words, "-n", "200"]).stderr


def test_an_answer_that_the_context_cuts_off_is_said_to_be():
    words = command("run", story_model(), "-t", 0, "-c", 16, "-p", STORY_PROMPT)
    assert "cut off by the end of the context, at 16 tokens" in run(words).stderr
    # Five tokens of prompt leave room for twelve, since the last is not fed back.
    assert "cut off" not in run([*words, "-n", "12"]).stderr


@pytest.mark.parametrize("name", ["run", "chat", "batch"])
def test_a_context_that_shrinks_to_fit_is_said_to(name, tmp_path):
    long = with_metadata(story_model(), tmp_path / "long.gguf", {"llama.context_length": 10**6})
    (tmp_path / "in").write_text('{"prompt": "A"}')
    for model, shrinks in ((long, True), (story_model(), False)):
        files = ["-f", tmp_path / "in", "-o", tmp_path / f"{shrinks}.jsonl"]
        flags = [*STORY_TEMPLATE, *(files if name == "batch" else ["-p", "A"])]
        result = run(command(name, model, "--vram", "64MiB", "-n", 1, *flags))
        assert result.returncode == 0, result.stderr
        assert ("the most that fit in memory" in result.stderr) == shrinks


def test_a_timeline_replaces_only_a_timeline(tmp_path):
    path = tmp_path / "trace.json"
    for _ in range(2):
        run_json("-n", 1, "-p", "A", "--trace", path)
    path.write_text('[{"precious": 1}]')
    assert "is no timeline" in refusal(command("run", story_model(), "-p", "A", "--trace", path))
    assert path.read_text() == '[{"precious": 1}]'


def test_with_no_command_run_is_meant():
    result = run([SPILLWAY, "-m", story_model(), "-t", "0", "-n", "3", "-p", STORY_PROMPT])
    assert result.stdout == ", there was\n"


@pytest.mark.parametrize(
    ("flags", "parts"),
    [
        (["-c", "4"], ["5 tokens", "holds 4"]),
        (["--set", "tiers.hots.weights=0"], ["tiers.hots.weights", "tiers.host.weights"]),
        (["--set", "tiers.storage.plugin=storage-map"], ["storage-map", "storage-mmap"]),
        (["--vram", "10KiB"], ["VRAM", "needs at least"]),
        (["--ram", "1MiB"], ["RAM", "needs at least"]),
        (["--vram", "24"], ["--vram", "24GiB"]),
        (["--ram", "64"], ["--ram", "64GiB"]),
        (["--cache-dir", "unused", "--cache-dir-size", "10"], ["10GiB"]),
        (["--vram", "lots"], ["--vram", "lots"]),
        (["--temprature", "1"], ["--temprature", "--temperature"]),
        (["-t", "nan"], ["--temperature", "nan"]),
        (["--top-p", "7"], ["top", "7"]),
        (["--config", "absent.yaml"], ["absent.yaml"]),
        (["-f", "absent.txt"], ["absent.txt"]),
        (["--special", "--no-special"], ["not both"]),
        (["stray"], ["stray"]),
    ],
)
def test_bad_usage_gets_one_message_that_names_the_cause(flags, parts):
    message = refusal(command("run", story_model(), "-p", STORY_PROMPT, *flags))
    assert all(part in message for part in parts), message


@pytest.mark.parametrize(
    ("damage", "part"),
    [
        (None, "model.gguf"),
        (lambda model: model[: len(model) // 2], "cut short"),
        (lambda model: b"<!DOCTYPE html><html></html>" * 9, "web page"),
        (lambda model: model[:8] + struct.pack("<Q", 1 << 60) + model[16:], str(1 << 60)),
        (
            lambda model: model.replace(b"\5\0\0\0\0\0\0\0llama", b"\5\0\0\0\0\0\0\0zebra", 2),
            "zebra",
        ),
    ],
)
def test_a_bad_model_is_refused(tmp_path, damage, part):
    path = tmp_path / "model.gguf"
    if damage:
        path.write_bytes(damage(story_model().read_bytes()))
    assert part in refusal(command("run", path, "-p", STORY_PROMPT))


@pytest.mark.parametrize(
    "tiers", [[], ["--set", "tiers={device: {weights: 0}, host: {weights: 0}}"]]
)
def test_ctrl_c_and_a_closed_pipe_stop_cleanly(tiers):
    words = command("run", story_model(), *ENDLESS, *tiers)
    for stop, status in (
        (lambda p: p.send_signal(signal.SIGINT), 130),
        (lambda p: p.stdout.close(), 0),
    ):
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            assert process.stdout.read(7) == b", there"
            stop(process)
            assert process.wait(timeout=60) == status
            assert b"spillway:" not in process.stderr.read()


def test_a_full_disk_is_a_failure():
    with open("/dev/full", "w") as full:
        words = command("run", story_model(), "-n", 3, "-p", STORY_PROMPT)
        result = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert result.returncode == 1
    assert "No space left" in result.stderr


def test_a_closed_standard_output_is_a_failure_and_no_file_stands_in_for_it(tmp_path):
    trace = tmp_path / "trace.json"
    words = command("run", story_model(), "-n", 3, "-p", STORY_PROMPT, "--trace", trace)
    result = run(words, preexec_fn=lambda: os.close(1))
    assert result.returncode == 1
    assert "cannot write to standard output" in result.stderr
    assert json.loads(trace.read_text())


def test_a_full_standard_error_costs_no_text():
    with open("/dev/full", "w") as full:
        words = command("run", story_model(), *GREEDY, "-n", 3, "-p", STORY_PROMPT)
        assert subprocess.check_output(words, stderr=full) == b", there was\n"


def test_the_timeline_has_reads_copies_and_kernels(tmp_path):
    streamed = ["--set", "tiers.device.weights=0", "--set", "tiers.host.weights=0"]
    run_json("-n", 2, "-p", STORY_PROMPT, "--trace", tmp_path / "trace.json", *streamed)
    events = json.loads((tmp_path / "trace.json").read_text())
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    busy = {tracks[e["tid"]] for e in events if e["ph"] == "X"}
    # A read may land before anything waits for it.
    assert busy - {"waits"} == {"drive", "link", "cpu compute", "passes"}


def test_perplexity_is_llama_cpps():
    text = data_file("wikitext-2/wiki.test.raw")
    words = command("perplexity", story_model(), "-f", text, "-c", 128, "--chunks", 64, "--json")
    assert json.loads(run(words).stdout)["perplexity"] == pytest.approx(97.72, rel=0.002)


def test_tokenize_needs_only_a_vocabulary():
    words = [SPILLWAY, "tokenize", "-m", data_file("vocab/ggml-vocab-llama-bpe.gguf"), "-p"]
    assert json.loads(run([*words, "3333+777"]).stdout) == [128000, 8765, 18, 10, 15831]
    assert json.loads(run([*words, "<|eot_id|>", "--special", "--no-bos"]).stdout) == [128009]
