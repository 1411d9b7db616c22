"""What a user sees when memory, a plugin or the disk fails."""

import resource
import signal

import openai
import pytest
from programs import (
    SPILLWAY,
    STORY_PROMPT,
    TEST_PLUGINS,
    command,
    data_file,
    greedy_story,
    run,
    story_model,
)
from serving import Server

ROLES = {
    "kernels-cpu": "kernels.device",
    "storage-mmap": "tiers.storage",
    "storage-pinned": "tiers.host",
}


def faulty(plugin, function, from_call=1, times=0):
    """Flags that put weights in all three tiers, and make a function fail."""
    settings = [
        "tiers={tile: 16KiB, device: {weights: 300KiB}, host: {weights: 300KiB}}",
        f"{ROLES[plugin]}.plugin={TEST_PLUGINS}/faulty-{plugin}.so",
        f"{ROLES[plugin]}.options={{fail: {function}, from_call: {from_call}, times: {times}}}",
    ]
    return [word for setting in settings for word in ("--set", setting)]


def tell(*flags):
    return run(command("run", story_model(), "-t", 0, "-n", 150, "-p", STORY_PROMPT, *flags))


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        (("kernels-cpu", "reserve_region", 3), ""),
        (("kernels-cpu", "resize_region", 6), "leave it room with --vram or --ram"),
        (("kernels-cpu", "run", 1000), ""),
        (("kernels-cpu", "copy", 1000), ""),
        (("kernels-cpu", "query_event", 1000), ""),
        (("storage-mmap", "submit", 100), ""),
        (("storage-pinned", "allocate", 9), ""),
    ],
)
def test_a_run_stops_with_one_message_and_no_wrong_text(fault, advice):
    done = tell(*faulty(*fault))
    assert done.returncode == 1
    (message,) = done.stderr.splitlines()
    assert f"{fault[1]} was made to fail" in message
    assert advice in message
    assert greedy_story().startswith(done.stdout.removesuffix("\n"))


def test_when_pinning_fails_it_says_so_once_and_runs():
    done = tell(*faulty("kernels-cpu", "register_memory"), "-n", 3)
    assert (done.returncode, done.stdout) == (0, ", there was\n")
    assert done.stderr.count("register_memory was made to fail") == 1


# Reads are batched as time allows, so loading takes from about 50 calls to over 100.
@pytest.mark.parametrize("fault", [("kernels-cpu", "run", 1500), ("storage-mmap", "submit", 300)])
def test_the_server_outlives_a_pass_that_fails(fault):
    with Server(story_model(), *faulty(*fault, times=1)) as server:
        with pytest.raises(openai.InternalServerError, match="was made to fail"):
            server.complete(STORY_PROMPT, max_tokens=200)
        text = server.complete(STORY_PROMPT, max_tokens=40).choices[0].text
    assert len(text) > 80
    assert greedy_story().startswith(text)


def test_the_server_stops_when_its_device_cannot_recover():
    server = Server(story_model(), *faulty("kernels-cpu", "query_event", 1500))
    try:
        with pytest.raises(openai.InternalServerError, match="was made to fail"):
            server.complete(STORY_PROMPT, max_tokens=200)
        log = server.process.communicate(timeout=30)[1]
    finally:
        server.process.kill()
    assert server.process.returncode == 1
    assert "its device cannot recover" in log.splitlines()[-1]


def cut_off_at(size, how):
    """A write past `size` fails, as on a full disk, or ends the process at once, as kill -9 does."""

    def limit():
        signal.signal(signal.SIGXFSZ, how)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return limit


def calibration(path):
    text = data_file("wikitext-2/wiki.test.raw").read_text()[:5000]
    return command("calibrate", story_model(), "-p", text, "-c", 64, "--chunks", 2, "-o", path)


def synthesis(path):
    return [SPILLWAY, "synth", "--shape", "tiny-llama", "-o", str(path)]


@pytest.mark.parametrize("writer", [calibration, synthesis])
def test_a_write_that_is_cut_off_leaves_the_old_file_whole(tmp_path, writer):
    path = tmp_path / "stored"
    assert run(writer(path)).returncode == 0
    old = path.read_bytes()

    full = run(writer(path), preexec_fn=cut_off_at(len(old) // 2, signal.SIG_IGN))
    assert full.returncode == 1
    assert f"cannot write {path}" in full.stderr.splitlines()[-1]
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (old, [path])

    killed = run(writer(path), preexec_fn=cut_off_at(len(old) // 2, signal.SIG_DFL))
    assert killed.returncode == -signal.SIGXFSZ
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (old, [path])


def test_a_timeline_on_a_full_disk_costs_only_itself():
    done = tell("--trace", "/dev/full", "-n", 3)
    assert (done.returncode, done.stdout) == (0, ", there was\n")
    assert "the timeline in /dev/full is incomplete" in done.stderr
