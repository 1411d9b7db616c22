"""`spillway chat`, typed at through a pseudo-terminal."""

import json
import os
import re
import resource
import subprocess

import pexpect
import pytest
from programs import (
    STORY_PROMPT,
    STORY_TEMPLATE,
    command,
    data_file,
    greedy_story,
    run,
    story_model,
)
from scripted_model import with_controls, write_scripted_model

UP, LEFT, ALT_ENTER, CTRL_C, CTRL_D = "\x1b[A", "\x1b[D", "\x1b\r", "\x03", "\x04"
FIGURES = r"\[(\d+) tokens read, (\d+) reused, (\d+) written"


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


class Chat:
    def __init__(self, model, *flags):
        program, *arguments = command("chat", model, "-t", 0, *flags)
        environment = os.environ | {"TERM": "xterm", "LC_ALL": "C", "EDITRC": os.devnull}
        self.terminal = pexpect.spawn(
            program, arguments, env=environment, encoding="utf-8", timeout=60
        )
        self.await_prompt()

    def __enter__(self):
        return self

    def __exit__(self, kind, *exception):
        if kind is None:
            self.terminal.send(CTRL_D)
            self.terminal.expect(pexpect.EOF)
        self.terminal.close(force=True)
        assert kind is not None or self.terminal.exitstatus == 0

    def await_prompt(self):
        self.terminal.expect_exact("\x1b[?2004h")
        shown = self.terminal.before
        self.terminal.expect_exact("> ")
        return shown

    def type(self, keys):
        """What is shown between Enter and the next prompt."""
        self.terminal.send(keys + "\r")
        self.terminal.expect_exact("\x1b[?2004l")
        return self.await_prompt()

    def figures(self, keys):
        return tuple(map(int, re.search(FIGURES, self.type(keys)).groups()))


@pytest.fixture
def listening_for(tmp_path):
    """A model that says "Heard." if `text` is in the conversation, and else "Deaf."."""

    def start(text, *flags):
        template = data_file("templates/Qwen-Qwen2.5-7B-Instruct.jinja").read_text()
        return Chat(
            write_scripted_model(tmp_path / "model.gguf", template, ["Deaf."], text, ["Heard."]),
            *flags,
        )

    return start


def test_each_turn_computes_only_its_new_tokens():
    with Chat(story_model(), *STORY_TEMPLATE, "-c", 512, "-n", 30) as chat:
        shown = chat.type(STORY_PROMPT)
        assert shown.startswith(greedy_story()[:60])
        assert "[5 tokens read, 0 reused, 30 written" in shown
        for history in (35, 69):
            read, reused, _ = chat.figures(STORY_PROMPT)
            # The last token of an answer has not been through a pass.
            assert (read, reused) == (4 + 1, history - 1)


def test_a_line_can_be_edited_and_recalled(listening_for):
    with listening_for("Zürich") as chat:
        assert "Deaf." in chat.type("Züich")
        assert "Heard." in chat.type(UP + LEFT * 3 + "r")


@pytest.mark.parametrize(
    "keys",
    [
        pasted("one\r\r\ttwo"),
        pasted("one\r\n\r\n\ttw") + "o",
        pasted("one\n\n\ttwo\n"),
        "one" + ALT_ENTER * 2 + pasted("\t") + "two",
    ],
    ids=["cr", "crlf", "lf", "alt-enter"],
)
def test_several_lines_are_one_message(listening_for, keys):
    with listening_for("one\n\n\ttwo") as chat:
        assert "Heard." in chat.type(keys)


def test_a_paste_or_a_path_is_never_a_command(listening_for):
    with listening_for("/exit") as chat:
        assert "Deaf." in chat.type("/usr/bin")
        assert "Heard." in chat.type(pasted("/exit"))


def test_the_system_prompt_outlasts_clear_until_it_is_changed(listening_for):
    with listening_for("Be brief", "--system", "Be brief") as chat:
        assert "Heard." in chat.type("Hi")
        chat.type("/clear")
        assert "Heard." in chat.type("Hi")
        chat.type("/system Be long")
        assert "Deaf." in chat.type("Hi")


@pytest.mark.parametrize("forget", ["/undo", "/clear"])
def test_a_turn_is_remembered_until_it_is_forgotten(listening_for, forget):
    with listening_for("secret") as chat:
        chat.type("secret")
        assert "Heard." in chat.type("Hi")
        chat.type(forget)
        chat.type(forget)
        assert "Deaf." in chat.type("Hi")


def test_ctrl_c_stops_an_answer_and_the_conversation_goes_on():
    with Chat(story_model(), *STORY_TEMPLATE, "-c", 100_000, "--ignore-eos") as chat:
        for _ in range(2):
            chat.terminal.send(STORY_PROMPT + "\r")
            chat.terminal.expect_exact("Lily")
            chat.terminal.send(CTRL_C)
            assert "[stopped]" in chat.await_prompt()


def test_ctrl_c_at_the_prompt_drops_the_line(listening_for):
    with listening_for("oops") as chat:
        chat.terminal.send("oops")
        chat.terminal.expect_exact("oops")
        chat.terminal.send(CTRL_C)
        chat.await_prompt()
        assert "Deaf." in chat.type("Hi")


def test_a_message_past_the_context_is_refused_and_left_out():
    with Chat(story_model(), *STORY_TEMPLATE, "-n", 4) as chat:
        assert re.search(r"201.*128", chat.type(pasted("time" + " time" * 199)))
        assert chat.type(STORY_PROMPT).startswith(", there was a")


def test_a_history_file_outlasts_the_run(listening_for, tmp_path):
    for keys in (pasted("two\rlines"), UP):
        with listening_for("two\nlines", "--history", tmp_path / "history") as chat:
            assert "Heard." in chat.type(keys)


def test_a_full_disk_leaves_the_history_as_it_was(listening_for, tmp_path):
    history = tmp_path / "folder/history"
    history.parent.mkdir()
    with listening_for("two", "--history", history) as chat:
        chat.type("one")
        saved = history.read_text()
        resource.prlimit(chat.terminal.pid, resource.RLIMIT_FSIZE, (5, 5))
        shown = chat.type("two")
        assert "cannot write" in shown and "Heard." in shown
    assert saved.endswith("one\n")
    assert (history.read_text(), os.listdir(history.parent)) == (saved, ["history"])


def test_a_model_cannot_send_the_terminal_commands(tmp_path):
    model = write_scripted_model(
        tmp_path / "model.gguf", "{{ messages }}", ["\x1b]0;title\a\x9b2J£"]
    )
    with Chat(model) as chat:
        assert chat.type("Hi").startswith("]0;title2J£\r\n")
    program, *arguments = command("run", model, "-t", 0, "-p", "Hi")
    assert "]0;title2J£\r\n" in pexpect.spawn(program, arguments, encoding="utf-8").read()


def test_from_a_pipe_each_line_is_a_message_and_only_answers_come_out(tmp_path):
    model = write_scripted_model(
        tmp_path / "model.gguf", "{{ messages }}", ["<think>Hm.", "</think>Yes."]
    )
    result = run(
        command("chat", model, "-t", 0), input="\ufeffHi\r\n\r\nAgain\r\n/exit\r\nUnread\r\n"
    )
    assert (result.returncode, result.stdout) == (0, "Yes.\nYes.\n")
    assert result.stderr.count("Hm.") == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a" * (2**23 + 1), "limit of 8.0 MiB"),
        ("H\0i\0\n\0", "not UTF-8"),
        ("caf\xe9\n", "0xE9 at offset 3"),
    ],
    ids=["long", "utf-16", "latin-1"],
)
def test_a_piped_line_that_is_no_message_is_refused(text, cause):
    result = run(command("chat", story_model(), *STORY_TEMPLATE), input=text, encoding="latin-1")
    assert result.returncode == 2
    assert cause in result.stderr


def test_a_reader_that_has_left_ends_the_chat_quietly_and_a_full_disk_does_not():
    reader, abandoned = os.pipe()
    os.close(reader)
    words = command("chat", story_model(), *STORY_TEMPLATE, "-n", 4)
    for output, status in [(abandoned, 0), (os.open("/dev/full", os.O_WRONLY), 1)]:
        result = subprocess.run(
            words, input="Hi\n", text=True, stdout=output, stderr=subprocess.PIPE, check=False
        )
        os.close(output)
        assert (result.returncode, "No space left" in result.stderr) == (status, status == 1)


@pytest.fixture
def harmony(tmp_path):
    answer = with_controls(
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes."
        "<|return|>Unsaid."
    )
    template = data_file("templates/openai-gpt-oss-120b.jinja").read_text()
    return write_scripted_model(
        tmp_path / "model.gguf", template, answer, "Reasoning: high", ["Hard."]
    )


@pytest.mark.parametrize("name", ["chat", "run"])
def test_a_person_sees_no_channel_markers(harmony, name):
    result = run(command(name, harmony, "-t", 0), input="Hi\n")
    assert (result.returncode, result.stdout) == (0, "Yes.\n")
    assert "Hm.\n\n" in result.stderr
    assert "<|" not in result.stderr
    harder = run(command(name, harmony, "-t", 0, "--reasoning-effort", "high"), input="Hi\n")
    assert harder.stdout == "Hard.\n"


def test_run_keeps_reasoning_apart_in_json_and_shows_markers_when_raw(harmony):
    answer = json.loads(run(command("run", harmony, "-t", 0, "-p", "Hi", "--json")).stdout)
    assert (answer["reasoning"], answer["text"]) == ("Hm.", "Yes.")
    raw = run(command("run", harmony, "-t", 0, "-p", "Hi", "--raw"))
    assert raw.stdout.startswith("<|channel|>analysis<|message|>Hm.<|end|>")


@pytest.mark.parametrize("name", ["chat", "run"])
def test_a_stop_string_does_not_end_a_thought(harmony, name):
    assert run(command(name, harmony, "-t", 0, "--stop", "."), input="Hi\n").stdout == "Yes\n"


def test_a_model_without_a_template_is_refused():
    result = run(command("chat", story_model()), input="Hi\n")
    assert result.returncode == 2
    assert "no chat template" in result.stderr


def test_run_holds_the_answer_to_a_schema_and_leaves_the_thought_free(harmony, tmp_path):
    schema = tmp_path / "schema.json"
    schema.write_text('\ufeff{"const": {"a": [1, 2]}}\r\n')
    words = command("run", harmony, "-t", 0, "-p", "Hi", "--json", "--json-schema", schema)
    answer, slower = (json.loads(run(words + more).stdout) for more in ([], ["--no-forced-tokens"]))
    assert (answer["reasoning"], json.loads(answer["text"])) == ("Hm.", {"a": [1, 2]})
    assert answer["tokens"] == slower["tokens"]
    assert answer["stats"]["passes"] < slower["stats"]["passes"] == len(slower["tokens"])


def test_run_holds_a_plain_continuation_to_a_regex_or_a_grammar(tmp_path):
    grammar = tmp_path / "answer.gbnf"
    grammar.write_text('root ::= [0-9] [0-9] "!"')
    words = command("run", story_model(), "-p", STORY_PROMPT)
    for flags in (["--regex", r"\d\d!"], ["--grammar", str(grammar)]):
        assert re.fullmatch(r"\d\d!\n", run(words + flags).stdout)
    both = run([*words, "--regex", "a", "--grammar", str(grammar)])
    assert (both.returncode, "only one of" in both.stderr) == (2, True)
