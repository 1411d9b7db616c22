"""What a user sees when another process takes the VRAM. These need a GPU to themselves."""

import re
import subprocess
from contextlib import contextmanager

import openai
import pytest
from programs import SPILLWAY, run
from serving import Server

GPU_KERNELS = ["--set", "kernels.device.plugin=kernels-cuda"]
SHORT, LONG = [5] * 10, list(range(1000, 8000))


@contextmanager
def vram_taken_but(size):
    words = [SPILLWAY, "bench", "--leave-vram", size, "--", "cat"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdin.write(b"held\n")
        holder.stdin.flush()
        assert holder.stdout.readline() == b"held\n"
        yield


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    plugins = run([SPILLWAY, "plugins", "list"]).stdout
    if not re.search(r"^kernels-cuda .*\n(?! +cannot run)", plugins, re.MULTILINE):
        pytest.skip("needs a GPU")
    path = tmp_path_factory.mktemp("vram") / "model.gguf"
    assert run([SPILLWAY, "synth", "--shape", "smollm2-135m", "-o", path]).returncode == 0
    return path


def test_the_server_plans_again_when_its_vram_is_taken(tmp_path, model):
    larger = tmp_path / "larger.gguf"
    assert run([SPILLWAY, "synth", "--shape", "llama-3.2-1b", "-o", larger]).returncode == 0
    flags = ["--set", "kernels.host.plugin=none", "--set", "pass_tokens=512"]
    fresh = {"max_tokens": 8, "extra_body": {"cache_prompt": False}}
    with Server(larger, *flags, kernels=GPU_KERNELS) as server:
        before = server.complete(SHORT, **fresh).choices[0].text
        with vram_taken_but("16MiB"):
            squeezed = server.complete(LONG, **fresh).choices[0].text
            assert server.complete(SHORT, **fresh).choices[0].text == before
        assert server.complete(LONG, **fresh).choices[0].text == squeezed


def test_the_server_outlives_a_request_for_which_too_little_is_left(model):
    with Server(model, kernels=GPU_KERNELS) as server:
        before = server.complete(SHORT).choices[0].text
        refused = pytest.raises(openai.InternalServerError, match="leave it room with --vram")
        with vram_taken_but("16MiB"), refused:
            server.complete(LONG)
        assert server.complete(LONG).usage.prompt_tokens >= len(LONG)
        assert server.complete(SHORT).choices[0].text == before


def test_a_run_that_finds_the_vram_taken_stops_with_one_message(model):
    with vram_taken_but("16MiB"):
        done = run([SPILLWAY, "run", "-m", model, "--raw", "-p", "Hi", "-n", "2"])
    assert (done.returncode, done.stdout) == (1, "")
    (message,) = done.stderr.splitlines()
    assert "other programs hold" in message
