"""Loading, the log, and failures that last."""

import fcntl
import json
import os
import re
import shutil
import signal
import threading
import time

import gguf
import numpy as np
import openai
import pytest
from programs import STORY_PROMPT, greedy_story, story_model
from scripted_model import write_failing_model
from serving import Server

SHORT = {"prompt": STORY_PROMPT, "temperature": 0, "max_tokens": 9}


@pytest.fixture
def trace(tmp_path):
    """A pipe for the timeline. Loading stalls until it is opened, and again when it is full."""
    os.mkfifo(tmp_path / "trace")
    return tmp_path / "trace"


def open_narrow(trace, writer):
    """The writer stands still meanwhile, since a pipe that holds more cannot shrink."""
    writer.send_signal(signal.SIGSTOP)
    os.waitpid(writer.pid, os.WUNTRACED)
    pipe = os.open(trace, os.O_RDONLY | os.O_NONBLOCK)
    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096)
    writer.send_signal(signal.SIGCONT)
    return pipe


def health(server):
    response = server.fetch("GET", "/health")
    return response.status, json.loads(response.text)


def test_while_the_model_loads_health_gives_the_progress_and_requests_wait(trace):
    flags = ["--trace", trace, "--set", "tiers.tile=4KiB"]
    with Server(story_model(), *flags, until="Listening") as server:
        status, body = health(server)
        assert (status, body["status"], body["stage"]) == (503, "loading", "starting")
        early = server.start("POST", "/v1/completions", SHORT)

        pipe = open_narrow(trace, server.process)
        deadline = time.monotonic() + 60
        while (body := health(server)[1]).get("stage") == "starting":
            assert time.monotonic() < deadline
            time.sleep(0.01)
        os.set_blocking(pipe, True)
        threading.Thread(target=os.fdopen(pipe, "rb").read, daemon=True).start()
        assert body["stage"] == "loading"
        assert 0 <= body["done_bytes"] < body["total_bytes"] <= story_model().stat().st_size

        text = json.load(early.getresponse())["choices"][0]["text"]
        assert text
        assert greedy_story().startswith(text)
        assert health(server) == (200, {"status": "ok"})
        early.close()


def test_a_request_that_waits_for_a_model_that_cannot_load_gets_a_503(trace, tmp_path):
    server = Server(tmp_path / "missing.gguf", "--trace", trace, until="Listening")
    early = server.connect()
    early.sendall(b"GET /health HTTP/1.1\r\n\r\nGET /v1/models HTTP/1.1\r\n\r\n")
    assert early.recv(12) == b"HTTP/1.1 503"
    trace.read_bytes()
    with early:
        assert b"model_not_loaded" in early.makefile("rb").read()
    assert "missing.gguf" in server.final_log(2)


def test_each_request_gets_a_line_of_log_without_its_text():
    with Server(story_model(), "--api-key", "sesame", "--api-key", "unset") as server:
        lines = []
        for _ in range(2):
            server.fetch("GET", "/health")
            server.complete(STORY_PROMPT, max_tokens=9)
            lines.append(server.await_line(""))
        with pytest.raises(openai.BadRequestError, match="private"):
            server.complete("A", temperature="private")
        refusal = server.await_line("")
    speed = r"in \d+\.\d\d s, \d+\.\d tokens/s"
    start = "127.0.0.1 key 2 POST /v1/completions"
    for line, cached in zip(lines, ["0 cached", "4 cached: 4 VRAM, 0 RAM, 0 drive"], strict=True):
        pattern = rf"{start} 200: 5 prompt tokens \({cached}\) {speed}; 9 generated {speed}\n"
        assert re.fullmatch(pattern, line)
    assert refusal.startswith(f"{start} 400")
    assert "private" not in refusal


def test_the_server_exits_when_its_streamed_model_is_touched(tmp_path):
    model = shutil.copy(story_model(), tmp_path / "model.gguf")
    server = Server(model, "--set", "tiers={device: {weights: 0}, host: {weights: 0}}")
    try:
        assert server.complete("A").choices[0].text
        os.utime(model, (0, 0))
        with pytest.raises(openai.InternalServerError):
            server.complete("A")
    finally:
        log = server.final_log(1)
    assert "model.gguf was modified" in log.splitlines()[-1]


def test_the_server_exits_when_every_request_fails(tmp_path):
    model = write_failing_model(tmp_path / "model.gguf", "boom")
    (head,) = (t for t in gguf.GGUFReader(model, "r+").tensors if t.name == "output.weight")
    head.data[:] = np.nan
    server = Server(model)
    try:
        for _ in range(3):
            with pytest.raises(openai.InternalServerError):
                server.complete("Hi")
    finally:
        log = server.final_log(1)
    assert "every request fails" in log.splitlines()[-1]


def test_requests_that_fail_by_their_own_fault_do_not_stop_the_server(tmp_path):
    with Server(write_failing_model(tmp_path / "model.gguf", "boom")) as server:
        for _ in range(8):
            with pytest.raises(openai.InternalServerError):
                server.complete("boom")
        assert server.complete("Hi").choices[0].text == "Fine."
