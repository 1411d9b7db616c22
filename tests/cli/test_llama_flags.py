"""Command lines that were written for llama.cpp."""

import json
import shlex

import pytest
from programs import SPILLWAY, STORY_PROMPT, STORY_TEMPLATE, command, run, story_model


def outcome(flags, name="run"):
    words = command(name, story_model("stories-wide-Q8_0"), "-n", 24, "--seed", 1)
    return run([*words, "-p", STORY_PROMPT, *shlex.split(flags)], input="")


def answer(flags):
    result = outcome(f"--json {flags}")
    assert result.returncode == 0, result.stderr
    whole = json.loads(result.stdout)
    return whole["tokens"], whole["logits_hash"], whole["stats"]["passes"]


TEMPLATE = shlex.join(STORY_TEMPLATE)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--temp 1.5", "-t 1.5"),
        ("--temp=1.5 --top_k 3", "-t 1.5 --top-k 3"),
        ("--n-predict 3 -s 7", "-n 3 --seed 7"),
        ("-r ,", "--stop ,"),
        (r"-r '\x2c'", "--stop ,"),
        (r"-e --stop '\x2C' --stop '\q\'", "--stop ,"),
        ("-ctk q8_0 -ctv q8_0", "--set kv_cache=q8"),
        ("--cache-type-v q4_0", "--set kv_cache=q8"),
        ("-ub 2", "--set pass_tokens=2"),
        (
            f"--chat-template-file {shlex.quote(STORY_TEMPLATE[1])} -sys Hi",
            f"{TEMPLATE} --system Hi",
        ),
        ("-c 16 -n -2", "-c 16 -n -1"),
    ],
)
def test_a_flag_has_the_effect_of_ours(theirs, ours):
    assert answer(theirs) == answer(ours) != answer("")


def test_a_prompts_escapes_are_expanded_only_when_asked():
    def prompt_hash(*flags):
        return json.loads(run(command("run", story_model(), "--json", "-n", 1, *flags)).stdout)[
            "logits_hash"
        ]

    assert (
        prompt_hash("-e", "-p", r"a\nb\\n")
        == prompt_hash("-p", "a\nb\\n")
        != prompt_hash("-p", r"a\nb\\n")
    )
    assert answer(r"--no-escape -r '\x2c'") == answer("")


@pytest.mark.parametrize("flag", ["--presence-penalty 2", "--frequency-penalty 2"])
def test_the_penalties_change_the_story_and_a_batchs_settings(flag, tmp_path):
    assert answer(f"-t 0 -n 80 {flag}")[0] != answer("-t 0 -n 80")[0]
    words = command("batch", story_model(), "-n", 2, "-f", "-", "-o", tmp_path / "out", "-np", 2)
    assert run(words, input='{"prompt": "A"}').returncode == 0
    assert run([*words, *flag.split()], input='{"prompt": "A"}').returncode == 2


def test_an_empty_window_turns_the_repeat_penalty_off():
    penalty = "-t 0 -n 60 --repeat-penalty 2"
    assert answer(f"{penalty} --repeat-last-n 0") == answer("-t 0 -n 60") != answer(penalty)


def test_placement_flags_get_one_line_and_change_nothing():
    flags = "-ngl 99 --n-cpu-moe 20 -cmoe -ot '.ffn_.*_exps.=CPU' --jinja"
    lines = outcome(flags).stderr.splitlines()
    assert lines[0].startswith("-ngl, --n-cpu-moe, -cmoe, -ot are not needed: ")
    assert len(lines) == len(outcome("").stderr.splitlines()) + 1
    others = "-ts 1,1 -sm row --no-mmap -fa -b 2048 -fa on -np 4 -c 0 -ctk f16 --mirostat 0 --typical 1.0"
    assert answer(f"{flags} {others}") == answer("")


def test_the_line_comes_once_when_run_becomes_chat():
    for name in ("run", "chat"):
        result = outcome(f"{TEMPLATE} -cnv -ngl 99", name)
        assert result.returncode == 0
        assert result.stderr.count("not needed") == 1


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        ("--reasoning off", "False"),
        ("--reasoning-budget 0", "False"),
        ("-rea on", "True"),
        ("""--chat-template-kwargs '{"enable_thinking": false}'""", "False"),
        ("""--chat-template-kwargs '{"reasoning_effort": "high"}'""", "high"),
    ],
)
def test_the_template_is_told_how_to_reason(flags, word, tmp_path):
    source = "{{ raise_exception('told ' ~ enable_thinking ~ ' ' ~ reasoning_effort) }}"
    (tmp_path / "t.jinja").write_text(source)
    told = outcome(f"--chat-template {tmp_path}/t.jinja {flags}").stderr.split("told ")[1]
    assert word in told


def test_threads_reach_the_cpu_whichever_kernel_set_is_first():
    words = [SPILLWAY, "plan", "-m", story_model(), "--device", "none"]
    assert "3 threads" in run([*words, "--threads", "3"]).stdout
    assert "3 threads" in run([*words, "-t", "3"]).stdout
    result = run([SPILLWAY, "-m", story_model(), "-p", "A", "-n", "1", "--threads", "1"])
    assert result.returncode == 0, result.stderr


def test_an_option_may_be_for_one_plugin_of_a_list():
    listed = (
        "--set 'kernels.device.plugin=[kernels-cpu, kernels-cuda]' --set kernels.device.options"
    )
    assert outcome(f"{listed}.kernels-cuda.gpu=0").returncode == 0
    for mistaken in ("kernels-cpu.gpu", "kernels-tpu.threads"):
        assert "is not an option of kernels-cpu" in outcome(f"{listed}.{mistaken}=1").stderr


def test_a_draft_model_is_opened():
    assert "absent.gguf" in outcome("-md absent.gguf").stderr


def test_our_own_flags_and_their_values_keep_their_meaning():
    assert answer("-t 8") == answer("--temperature 8")
    assert "--threads 8" in outcome("-t 8").stderr
    assert "--threads" not in outcome("-t 1").stderr
    for text in ("-ngl", "--top_k"):
        words = command("tokenize", story_model())
        assert run([*words, "-p", text]).stdout == run(words, input=text).stdout != ""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--temp 0.6 -t 16", "--threads 16"),
        ("--lora a.gguf", "nothing like llama.cpp's --lora"),
        ("--dry-multiplier 0.8", "--dry-multiplier"),
        ("-hf acme/tiny", "not both"),
        ("-hff a.gguf", "needs -hf"),
        ("-ctk q9", "q8_0"),
        ("-ub many", "-ub"),
        ("-to 5", "-to is not a flag of this command"),
        ("--reasoning-budget 500", "--reasoning-effort"),
        ("""--chat-template-kwargs '{"tone": 1}'""", "tone"),
        ("-ngl", "-ngl needs a value"),
    ],
)
def test_what_cannot_be_honoured_is_refused(flags, message):
    result = outcome(flags)
    assert result.returncode == 2
    assert message in result.stderr
