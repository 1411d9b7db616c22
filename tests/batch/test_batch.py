import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from edited_model import fine_tuned, with_sampling
from programs import STORY_PROMPT, STORY_TEMPLATE, command, greedy_story, require, run, story_model
from scripted_model import with_controls, write_failing_model, write_scripted_model

HERE = Path(__file__).parent
SAMPLE = (HERE / "requests.jsonl").read_text()
LONG_IDS = [{"id": 123456789012345678901234 + n, "prompt": "A", "max_tokens": 2} for n in (0, 1)]
SMALL_DISK = ["sh", "-c", 'trap "" XFSZ; ulimit -f 2; exec "$@"', "sh"]


class Batch:
    def __init__(self, folder):
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.model = story_model()

    def write(self, *requests):
        self.input.write_text("".join(json.dumps(request) + "\n" for request in requests))

    def command(self, *flags):
        return command(
            "batch",
            self.model,
            "-f",
            self.input,
            "-o",
            self.output,
            "-t",
            0,
            *STORY_TEMPLATE,
            *flags,
        )

    def run(self, *flags, launcher=(), status=0, **variables):
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        result = run([*launcher, *self.command(*flags)], env=environment)
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        return result.stderr

    def answers(self):
        return [json.loads(line) for line in self.output.read_bytes().splitlines()]

    def take_output(self):
        content = self.output.read_bytes()
        self.output.unlink()
        return content


@pytest.fixture
def batch(tmp_path):
    return Batch(tmp_path)


def stories(count, tokens=20):
    """Sampled, and of uneven lengths, so that they finish out of order."""
    return [
        {
            "id": f"story {index}",
            "prompt": greedy_story()[: 10 + index],
            "temperature": 1,
            "seed": index,
            "max_tokens": tokens + index * 7 % 11,
        }
        for index in range(count)
    ]


def test_each_form_of_line_gets_its_form_of_answer(batch):
    batch.input.write_text(SAMPLE)
    log = batch.run()
    plain, chat, broken, openai, embedding = batch.answers()
    assert (plain["id"], plain["finish_reason"]) == ("plain", "length")
    assert plain["text"].startswith(", there was a little girl")
    assert greedy_story().startswith(plain["text"])
    assert plain["usage"] == {"prompt_tokens": 5, "completion_tokens": 12, "total_tokens": 17}
    assert (chat["id"], chat["text"]) == (2, greedy_story().split(" named")[0])
    assert broken["error"].startswith("line 3: it is not valid JSON")

    assert (openai["custom_id"], openai["error"], openai["response"]["status_code"]) == (
        "openai",
        None,
        200,
    )
    assert openai["response"]["body"]["choices"][0]["message"]["content"] == ", there was a"
    assert (embedding["custom_id"], embedding["response"]["status_code"]) == ("embedding", 400)
    assert embedding["error"]["message"].startswith("line 5: url must be")
    assert "5 of 5 lines" in log
    assert "2 with an error" in log


def stored_lines(name):
    return (HERE / name).read_bytes().splitlines(keepends=True)


def unstamped(lines):
    return [json.loads(line) | {"spillway": None} for line in lines]


@pytest.mark.parametrize("own_settings", [False, True], ids=["plain", "own settings"])
def test_an_output_of_format_1_is_taken_up(batch, tmp_path, own_settings):
    if own_settings:
        batch.model = with_sampling(batch.model, tmp_path / "m.gguf", top_k=5, penalty_repeat=9.0)
    stored = stored_lines("answers-format1.jsonl")
    batch.input.write_text(SAMPLE)
    batch.output.write_bytes(stored[3] + stored[2] + stored[0])
    assert "Going on from 2 of 5" in batch.run()
    whole = batch.output.read_bytes().splitlines(keepends=True)
    assert (whole[0], whole[3]) == (stored[0], stored[3])
    assert unstamped(whole) == unstamped(stored)
    assert "Going on from 3 of 5" in batch.run()
    assert "other settings" in batch.run("--top-k", 6, status=2)
    assert batch.output.read_bytes() == b"".join(whole)


def test_an_output_of_format_2_is_taken_up(batch):
    stored = stored_lines("answers-format2.jsonl")
    batch.input.write_text(SAMPLE)
    batch.output.write_bytes(stored[3] + stored[2] + stored[0])
    assert "Going on from 2 of 5" in batch.run()
    assert batch.output.read_bytes() == b"".join(stored)


def test_long_numbers_as_ids_keep_their_digits(batch):
    batch.write(*LONG_IDS)
    for _ in range(2):
        log = batch.run()
        assert [answer["id"] for answer in batch.answers()] == [line["id"] for line in LONG_IDS]
    assert "Going on from 2 of 2" in log
    batch.write(LONG_IDS[0])
    assert str(LONG_IDS[1]["id"]) in batch.run(status=2)


def test_answers_of_format_1_to_long_numbers_are_taken_up(batch):
    batch.write(*LONG_IDS)
    stored = stored_lines("answers-format1-long-ids.jsonl")
    batch.output.write_bytes(stored[1] + stored[0])
    assert "Going on from 2 of 2" in batch.run()
    assert batch.output.read_bytes() == b"".join(stored)


def test_a_line_gets_the_same_answer_alone_and_among_others(batch):
    batch.write(*stories(24))
    batch.run("--parallel", 1)
    alone = batch.take_output()
    batch.run()
    assert [answer["id"] for answer in batch.answers()] == [f"story {index}" for index in range(24)]
    assert batch.take_output() == alone


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n \t\n\n"),
        lambda text: text.rstrip(),
        lambda text: text.replace("\n", "\n\ufeff"),
        lambda text: text.replace('": ', '":'),
    ],
    ids=["mark", "crlf", "blank lines", "no last break", "joined files", "compact"],
)
def test_how_the_input_was_saved_changes_nothing(batch, save):
    batch.write(*stories(2), {"prompt": "No id", "max_tokens": 3})
    batch.run()
    clean = batch.take_output()
    batch.input.write_bytes(save(batch.input.read_text()).encode())
    batch.run()
    assert batch.take_output() == clean


def test_a_bad_line_gets_an_error_with_its_number_and_the_rest_go_on(batch):
    bad = {
        b"{not json": "not valid JSON",
        b'"text"': "must be a JSON object",
        b'{"id": 1}': '"prompt" or "messages"',
        b'{"prompt": "A", "top_p": 2}': "top_p",
        b'{"prompt": "A", "response_format": {"type": "yaml"}}': "response_format",
        b'{"prompt": "%s"}' % (b" time" * 200): "128",
        b'{"prompt": "%s"}' % (b"x" * (8 << 20)): "8.0 MiB",
    }
    batch.input.write_bytes(b"\r\n".join([b"", *bad, b'{"prompt": "A", "max_tokens": 3}']))
    batch.run()
    *errors, good = batch.answers()
    for number, (answer, cause) in enumerate(zip(errors, bad.values(), strict=True), start=2):
        assert answer["line"] == number
        assert answer["error"].startswith(f"line {number}: ")
        assert cause in answer["error"]
    assert good["usage"]["completion_tokens"] == 3


def test_a_data_sets_own_columns_are_ignored_with_one_warning(batch):
    batch.write(*(request | {"category": "tales"} for request in stories(3)))
    assert batch.run().count('"category"') == 1
    assert all(answer["text"] for answer in batch.answers())


def test_lines_are_held_to_their_own_constraints(batch):
    schema = {"type": "json_schema", "json_schema": {"schema": {"enum": [[1], [2]]}}}
    chat = {"messages": [{"role": "user", "content": "Hi"}], "response_format": schema}
    digits = [{"prompt": "A", "regex": f"[{digit}]{{3}}"} for digit in range(10)]
    batch.write(chat, {"prompt": "A", "regex": "("}, *digits)
    batch.run()
    listed, bad, *others = batch.answers()
    assert json.loads(listed["text"]) in ([1], [2])
    assert bad["line"] == 2
    assert [answer["text"] for answer in others] == [str(digit) * 3 for digit in range(10)]


def test_a_near_miss_of_a_parameter_is_named_among_any_number_of_columns(batch):
    columns = {f"column_{index}": 1 for index in range(30)}
    typos = {"temprature": 1, "max_new_tokens": 1, "Seed": 1, "tpo_p": 1}
    batch.write(*[{"prompt": 1}] * 12, stories(1)[0] | columns | typos)
    log = batch.run()
    assert all(f'"{typo}" is not a parameter' in log for typo in typos)
    assert log.count('"column_') == 10


@pytest.mark.parametrize(
    ("flags", "special"), [([], True), (["--special"], True), (["--no-special"], False)], ids=str
)
def test_a_prompt_has_special_tokens_unless_they_are_switched_off(batch, flags, special):
    batch.write({"prompt": "</s>"}, {"messages": [{"role": "user", "content": "</s>"}]})
    batch.run("-n", 1, *flags)
    prompt, message = (answer["usage"]["prompt_tokens"] for answer in batch.answers())
    assert message > 2
    assert prompt == (2 if special else message)


def test_answers_that_the_context_cut_off_are_made_again_under_a_longer_one(batch):
    unseeded = {"prompt": STORY_PROMPT, "temperature": 2, "max_tokens": 12, "ignore_eos": True}
    batch.write({"prompt": STORY_PROMPT, "max_tokens": 40}, unseeded)
    for context in (16, 16, 8):
        assert "cut off 1 of the answers" in batch.run("-c", context)
        cut, kept = batch.answers()
        assert cut["usage"]["completion_tokens"] == 12
    assert "cut off" not in batch.run("-c", 64)
    whole, after = batch.answers()
    assert (whole["usage"]["completion_tokens"], after) == (40, kept)
    assert greedy_story().startswith(whole["text"])


def test_copies_of_a_line_and_several_samples_are_all_answered(batch):
    line = {"id": 1, "prompt": STORY_PROMPT, "temperature": 2, "max_tokens": 30, "n": 2}
    batch.write(line, line)
    batch.run()
    assert len({choice["text"] for answer in batch.answers() for choice in answer["choices"]}) == 4


def test_reasoning_has_its_own_field(batch, tmp_path):
    batch.model = write_scripted_model(
        tmp_path / "model.gguf", "unused", ["<think>Hm.", "</think>Yes."]
    )
    batch.write({"messages": [{"role": "user", "content": "Hi"}]})
    batch.run()
    (answer,) = batch.answers()
    assert (answer["reasoning_content"], answer["text"]) == ("Hm.", "Yes.")


def test_channels_are_sorted_as_the_template_says(batch, tmp_path):
    script = "<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>Yes."
    batch.model = write_scripted_model(
        tmp_path / "model.gguf", "{{ messages }}<|channel|>", with_controls(script)
    )
    batch.write({"messages": [{"role": "user", "content": "Hi"}]})
    run(command("batch", batch.model, "-f", batch.input, "-o", batch.output, "-t", 0))
    (answer,) = batch.answers()
    assert (answer["reasoning_content"], answer["text"]) == ("Hm.", "Yes.")


def test_after_kill_9_it_goes_on_with_no_line_lost_or_doubled(batch):
    batch.model = story_model("stories-wide-Q8_0")
    batch.write(*stories(60, tokens=40))
    batch.run()
    uninterrupted = batch.take_output()

    saved = b""
    for _ in range(3):
        with subprocess.Popen(batch.command("--parallel", 2), stderr=subprocess.DEVNULL) as process:
            while not batch.output.exists() or batch.output.stat().st_size == len(saved):
                assert process.poll() is None
                time.sleep(0.002)
            process.kill()
        assert batch.output.read_bytes().startswith(saved)
        saved = batch.output.read_bytes()
    assert len(saved) < len(uninterrupted)
    assert "Going on from" in batch.run()
    assert batch.output.read_bytes() == uninterrupted


@pytest.mark.parametrize("kept_bytes", [1, 40, -1])
def test_an_answer_that_was_cut_off_is_mended(batch, kept_bytes):
    batch.write(*stories(3))
    batch.run()
    whole = batch.output.read_bytes()
    first, second, _ = whole.splitlines(keepends=True)
    batch.output.write_bytes(first + second[:kept_bytes])
    batch.run()
    assert batch.output.read_bytes() == whole


def test_zeros_that_a_power_cut_left_are_mended(batch):
    batch.write(*stories(4))
    batch.run()
    whole = batch.output.read_bytes()
    first, second, third, fourth = whole.splitlines(keepends=True)
    hole = bytes(4096)
    batch.output.write_bytes(first + second[:30] + hole + third[50:] + fourth.rstrip() + hole)
    assert "Going on from 2 of 4" in batch.run()
    assert batch.output.read_bytes() == whole


def test_a_full_disk_loses_nothing(batch):
    batch.write(*stories(12))
    batch.run()
    whole = batch.take_output()
    assert "cannot write" in batch.run(launcher=SMALL_DISK, status=1)
    assert set(batch.output.read_bytes().splitlines(True)) < set(whole.splitlines(True))
    assert "Going on from" in batch.run()
    assert batch.output.read_bytes() == whole


def test_a_merge_that_meets_a_full_disk_or_was_killed_loses_nothing(batch):
    batch.write(*stories(12))
    batch.run()
    whole = batch.output.read_bytes()
    unordered = b"".join(reversed(whole.splitlines(keepends=True)))
    batch.output.write_bytes(unordered)
    assert "cannot write" in batch.run(launcher=SMALL_DISK, status=1)
    assert batch.output.read_bytes() == unordered
    assert sorted(os.listdir(batch.output.parent)) == ["in.jsonl", "out.jsonl"]

    batch.output.with_name(".out.jsonl.spillway-merge").write_bytes(whole[:100])
    assert "Going on from 12 of 12" in batch.run()
    assert batch.output.read_bytes() == whole
    assert sorted(os.listdir(batch.output.parent)) == ["in.jsonl", "out.jsonl"]


def test_an_output_that_an_editor_has_saved_is_taken_up(batch):
    batch.write(*stories(3))
    batch.run()
    whole = batch.output.read_bytes()
    batch.output.write_bytes(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n").rstrip())
    assert "Going on from 3 of 3" in batch.run()
    assert batch.output.read_bytes() == whole


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["--reasoning-effort", "low"], ["--reasoning-effort", "high"]),
        (["--stop", "a|b"], ["--stop", "a", "--stop", "b"]),
    ],
    ids=["effort", "stops"],
)
def test_settings_that_are_nearly_the_same_are_told_apart(batch, first, second):
    batch.write(*stories(1))
    batch.run(*first)
    assert "other settings" in batch.run(*second, status=2)


def test_a_line_that_fails_while_running_is_left_for_the_next_run(batch, tmp_path):
    batch.model = write_failing_model(tmp_path / "model.gguf", "boom")
    batch.write({"prompt": "boom", "n": 2}, {"prompt": "Hi"})
    for _ in range(2):
        assert "line 1 failed" in batch.run(status=1)
        assert [(answer["id"], answer["text"]) for answer in batch.answers()] == [(2, "Fine.")]


def test_mended_and_added_lines_are_answered_and_the_rest_kept(batch):
    unseeded = {"id": "kept", "prompt": STORY_PROMPT, "temperature": 2, "max_tokens": 30}
    too_long = {"id": "long", "prompt": " time" * 200, "max_tokens": 1}
    batch.write(unseeded, {"id": "mended"}, too_long)
    batch.run()
    kept = batch.answers()[0]
    batch.write(*stories(1), unseeded, {"id": "mended", "prompt": "A", "max_tokens": 1}, too_long)
    batch.run("-c", 512)
    answers = batch.answers()
    assert [answer["id"] for answer in answers if "text" in answer] == [
        "story 0",
        "kept",
        "mended",
        "long",
    ]
    assert (len(answers), answers[1]) == (4, kept)


def test_answers_to_something_else_are_never_mixed_in_or_overwritten(batch):
    batch.write(*stories(2))
    batch.run()
    before = batch.output.read_bytes()
    assert "other settings" in batch.run("-n", 5, status=2)
    batch.model = story_model("stories-wide-Q8_0")
    assert "another model" in batch.run(status=2)
    batch.model = story_model()
    batch.write(*stories(1))
    assert '"story 1"' in batch.run(status=2)
    assert batch.output.read_bytes() == before

    newer = before.replace(b'"format":2', b'"format":3')
    for content, cause in [
        (b"notes", "not the output"),
        (b'{"id":1}', "not the output"),
        (before.replace(b'"format":2,', b""), "not the output"),
        (newer, "newer"),
    ]:
        batch.output.write_bytes(content)
        assert cause in batch.run(status=2)
        assert batch.output.read_bytes() == content


@pytest.mark.parametrize(
    "content",
    [
        b'{"id": 1, "score": NaN}\n{"id": 2, "score": NaN}\n',
        '{"id": 1}\n'.encode("utf-16-le"),
        '{"id": 1}\n'.encode("utf-16-be"),
        b"\0\0\0 ftypisom",
        bytes(3 << 20),
        b'{"id": 1, "note": "unfinished',
    ],
    ids=["nan", "utf-16-le", "utf-16-be", "zero byte", "zeros", "unfinished"],
)
def test_a_file_that_is_not_provably_an_output_stays_untouched(batch, content):
    batch.write(*stories(1))
    batch.output.write_bytes(content)
    assert "not the output of a batch" in batch.run(status=2)
    assert batch.output.read_bytes() == content


def test_a_strangers_line_among_the_answers_is_not_dropped(batch):
    batch.write(*stories(1))
    batch.run()
    content = batch.output.read_bytes() + b'{"id": 1, "score": NaN}\n'
    batch.output.write_bytes(content)
    assert "not the output of a batch" in batch.run(status=2)
    assert batch.output.read_bytes() == content


def test_a_fine_tune_of_the_same_name_and_norms_is_another_model(batch, tmp_path):
    batch.write(*stories(1))
    batch.run()
    before = batch.output.read_bytes()
    batch.model = fine_tuned(story_model(), tmp_path / "tuned.gguf", "blk.2.attn_v.weight")
    assert "another model" in batch.run(status=2)
    batch.model = shutil.copyfile(story_model(), tmp_path / "moved.gguf")
    assert "Going on from 1 of 1" in batch.run("--set", "tiers.storage.plugin=storage-mmap")
    assert batch.output.read_bytes() == before


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_output_that_another_batch_is_writing_is_refused(batch, ranks):
    def rank(index):
        return {"PMI_RANK": str(index % ranks), "PMI_SIZE": str(ranks)}

    endless = {"prompt": "A", "ignore_eos": True, "column": 1}
    batch.write(endless, *stories(1))
    words = batch.command("-c", 10**6, "--parallel", 1)
    with subprocess.Popen(words, env=os.environ | rank(0), stderr=subprocess.PIPE) as first:
        try:
            assert any(b'"column"' in line for line in first.stderr)
            batch.write(*stories(2))
            assert "is being written by a batch" in batch.run(status=2, **rank(1))
            assert batch.output.read_bytes() == b""
            if ranks == 2:
                batch.write(endless, *stories(1))
                assert "other ranks have 1 to go" in batch.run(**rank(1))
                batch.write(*stories(2))
        finally:
            first.kill()
    assert "is complete" in batch.run()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (SAMPLE.encode("utf-16"), "Save it as UTF-8"),
        (
            '{"prompt": "A"}\r\n{"prompt": "café"}'.encode("cp1252"),
            "line 2, is not UTF-8: it has the byte 0xE9 at offset 32.",
        ),
        (json.dumps([{"prompt": "A"}], indent=2).encode(), "one JSON array"),
        (json.dumps([{"prompt": "A" * (8 << 20)}]).encode(), "one JSON array"),
        (json.dumps({"prompt": "A"}, indent=2).encode(), "several lines"),
        (b"id,prompt\n" + b"1,Once\n" * 99 + b'{"prompt": "A"}', "Line 1: it is not valid JSON"),
        (b'{"question": "Why?"}', "no line is a valid request"),
        (b"\n", "is empty"),
        (None, "No such file"),
    ],
    ids=["utf-16", "cp1252", "array", "long", "indented", "csv", "fields", "empty", "missing"],
)
def test_a_file_of_another_kind_is_refused(batch, content, cause):
    if content:
        batch.input.write_bytes(content)
    assert cause in batch.run(status=2)


def test_two_ranks_under_mpirun_merge_into_the_file_that_one_writes(batch):
    require(shutil.which("mpirun"), "mpirun")
    batch.write(*stories(21))
    batch.run()
    alone = batch.take_output()
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"]
    log = batch.run(launcher=launcher)
    assert "Rank 0: 11 of 11 lines" in log
    assert "Rank 1: 10 of 10 lines" in log
    assert batch.output.read_bytes() == alone
    assert sorted(os.listdir(batch.output.parent)) == ["in.jsonl", "out.jsonl"]


@pytest.mark.parametrize(
    "variables",
    [
        {
            "SLURM_PROCID": 2,
            "SLURM_STEP_NUM_TASKS": 3,
            "SLURM_LOCALID": 1,
            "SLURM_NODEID": 1,
            "SLURM_STEP_TASKS_PER_NODE": "1,2",
        },
        {"PMI_RANK": 2, "PMI_SIZE": 3, "MPI_LOCALRANKID": 1, "MPI_LOCALNRANKS": 2},
    ],
    ids=["srun", "mpich"],
)
def test_a_rank_takes_its_share_and_its_gpu_and_any_number_can_finish(batch, variables):
    batch.write(*stories(7))
    assert "Rank 2 of 3 takes GPU 6." in batch.run(CUDA_VISIBLE_DEVICES="4,6", **variables)
    assert {answer["id"] for answer in batch.answers()} == {"story 2", "story 5"}
    # This is all that a script under sbatch has.
    assert "Going on from 2 of 7" in batch.run(SLURM_PROCID=0, SLURM_NTASKS=3, SLURM_LOCALID=0)
    assert [answer["id"] for answer in batch.answers()] == [f"story {index}" for index in range(7)]
