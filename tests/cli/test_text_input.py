"""Where a prompt comes from, and text that is not UTF-8."""

import json
import os
import socket
import subprocess

import pytest
from programs import STORY_TEMPLATE, command, run, story_model

RUN = ["-t", 0, "-n", 2, "--json"]


def run_command(*flags):
    return command("run", story_model(), *RUN, *flags)


def logits(words, **options):
    result = run(words, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["logits_hash"]


def logits_of(prompt):
    return logits(run_command("-p", prompt), stdin=subprocess.DEVNULL)


def test_piped_text_follows_the_prompt(tmp_path):
    notes = tmp_path / "notes"
    notes.write_text("Tom ran")
    words, expected = run_command("-p", "Summarise"), logits_of("Summarise\n\nTom ran")
    assert logits(words, input="Tom ran") == expected
    assert logits([*words, "-f", "-"], input="Tom ran") == expected
    assert logits([*words, "-f", notes]) == expected
    with notes.open() as redirected:
        assert logits(words, stdin=redirected) == expected
    assert logits(words, input="") == logits_of("Summarise") != expected


def test_a_slow_command_of_a_pipeline_is_waited_for():
    words = run_command("-p", "Summarise")
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as slow,
        subprocess.Popen(
            words, stdin=slow.stdout, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as process,
    ):
        notice = process.stderr.readline()
        slow.stdin.write(b"Tom ran")
        slow.stdin.close()
        answer = json.loads(process.communicate()[0])
    assert b"Waiting" in notice
    assert answer["logits_hash"] == logits_of("Summarise\n\nTom ran")


@pytest.mark.parametrize(
    "open_pair",
    [os.pipe, lambda: [end.detach() for end in socket.socketpair()]],
    ids=["pipe", "socket"],
)
def test_an_idle_standard_input_does_not_hang_it(open_pair):
    reading, writing = open_pair()
    with open(reading, "rb") as idle, open(writing, "wb"):
        assert logits(run_command("-p", "Tom"), stdin=idle, timeout=60) == logits_of("Tom")


def test_text_that_comes_too_late_is_not_dropped_in_silence(tmp_path):
    # The run cannot go on until its timeline has a reader.
    os.mkfifo(tmp_path / "trace")
    words = run_command("-p", "Tom", "--trace", tmp_path / "trace")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(words, bufsize=0, **pipes) as process:
        assert b"silent" in process.stderr.readline()
        process.stdin.write(b"late")
        (tmp_path / "trace").read_bytes()
        assert (process.wait(), process.stdout.read()) == (2, b"")
        assert b"-f -" in process.stderr.read()


def test_a_list_that_a_shell_loop_is_reading_is_left_to_the_loop(tmp_path):
    (tmp_path / "list").write_text("Tom\nLily\n")
    loop = ["sh", "-c", 'while read -r name; do "$@" -p "$name"; done', "sh", *run_command()]
    with (tmp_path / "list").open() as names:
        answers = run(loop, stdin=names).stdout.splitlines()
    assert [json.loads(a)["logits_hash"] for a in answers] == [logits_of("Tom"), logits_of("Lily")]


@pytest.mark.parametrize(
    "words",
    [
        ["run", "-f"],
        ["run", "-p", "A", "--chat-template"],
        ["tokenize", "-f"],
        ["perplexity", "-f"],
        ["calibrate", "-o", "profile.json", "-f"],
    ],
    ids=lambda words: words[0] + words[-1],
)
@pytest.mark.parametrize(("encoding", "offset"), [("cp1252", 3), ("utf-16-le", 1)])
def test_a_file_that_is_not_utf8_is_refused_with_the_offset(tmp_path, words, encoding, offset):
    (tmp_path / "text").write_text("Café" if encoding == "cp1252" else "Cafe", encoding)
    result = run(command(words[0], story_model(), *words[1:], "text"), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert "text is not UTF-8" in result.stderr
    assert f"offset {offset}." in result.stderr


@pytest.mark.parametrize("name", ["run", "chat"])
@pytest.mark.parametrize("flag", ["--prompt", "--system", "--stop"])
def test_a_flag_that_is_not_utf8_is_refused(name, flag):
    words = command(name, story_model(), *STORY_TEMPLATE, "-n", 1, "-p", "A", flag)
    result = run([*words, "Café".encode("cp1252")])
    assert (result.returncode, result.stdout) == (2, "")
    assert f"{flag} is not UTF-8: it has the byte 0xE9 at offset 3." in result.stderr
