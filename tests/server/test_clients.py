"""What one client can learn of the others, and take from them."""

import json
import resource
import socket
from contextlib import ExitStack, suppress

import openai
import pytest
from programs import SANITIZED, STORY_PROMPT, story_model
from serving import Server

MIB = 1 << 20
ENDLESS = {"prompt": STORY_PROMPT, "ignore_eos": True}
TWO_KEYS = ["--api-key", "other", "--api-key", "unset"]
OTHER = {"Authorization": "Bearer other"}
caps_memory = pytest.mark.skipif(SANITIZED, reason="a sanitizer alone takes more than the cap")


def head(length):
    return b"POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % length


def cached_tokens(server, key, **fields):
    body = {"prompt": [378] * 100, "max_tokens": 1} | fields
    response = server.fetch("POST", "/v1/completions", body, {"Authorization": f"Bearer {key}"})
    return json.loads(response.text)["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_a_prefix_is_reused_only_with_the_same_key():
    with Server(story_model(), "--api-key", "a", "--api-key", "b") as server:
        assert [cached_tokens(server, key) for key in "abab"] == [0, 0, 99, 99]


def test_a_salt_divides_a_keys_cache_and_does_not_reach_another_keys():
    with Server(story_model(), "--api-key", "a", "--api-key", "b") as server:
        askers = [("a", "x"), ("a", "y"), ("b", "x"), ("b", "0:x"), ("a", "x")]
        found = [cached_tokens(server, key, cache_salt=salt) for key, salt in askers]
        assert found == [0, 0, 0, 0, 99]


def test_a_request_is_served_beside_others_that_want_every_place():
    with Server(story_model(), "-c", 100_000) as server:
        greedy = [server.start("POST", "/v1/completions", ENDLESS | {"n": 128}) for _ in range(2)]
        server.await_metric("sequences_running", 256)
        assert server.complete("A", max_tokens=2).usage.completion_tokens == 2
        assert server.metrics()["request_seconds_count"] == 1
        for connection in greedy:
            connection.close()


def test_a_client_that_fills_the_queue_does_not_lock_out_another():
    with Server(story_model(), "-c", 100_000, "--queue", 1, *TWO_KEYS) as server:
        connection = server.start("POST", "/v1/completions", ENDLESS, OTHER)
        server.await_metric("sequences_running", 1)
        assert server.fetch("POST", "/v1/completions", ENDLESS, OTHER).status == 429
        assert server.complete("A").choices[0].text
        connection.close()


def test_the_pass_of_an_abandoned_prompt_ends_early():
    with Server(story_model("stories-wide-Q8_0"), "-c", 8192, "--heartbeat", 0.02) as server:
        server.complete([378] * 100, max_tokens=1)
        body = {"prompt": [378] * 4100, "stream": True}
        connection = server.start("POST", "/v1/completions", body)
        with connection.getresponse() as response:
            assert response.readline() == b": working\n"
        connection.close()
        server.await_metric('responses_total{status="499"}', 1)
        usage = server.complete([378] * 110, max_tokens=1).usage
        assert usage.prompt_tokens_details.cached_tokens == 100
        assert server.metrics()["prompt_tokens_total"] == 110


@caps_memory
def test_a_stream_that_is_not_read_pauses_until_it_is():
    with Server(story_model(), "-c", 4096, "--ram", "100MiB") as server:
        body = json.dumps(ENDLESS | {"n": 128, "logprobs": 20, "stream": True}).encode()
        with server.connect() as connection:
            connection.sendall(head(len(body)) + body)
            server.await_metric("sequences_paused", 128)
            assert server.complete("A").choices[0].text
            assert server.peak_mib() < 100
            generated = server.metrics()["generated_tokens_total"]
            while server.metrics()["generated_tokens_total"] < generated + 1000:
                assert connection.recv(MIB)


@caps_memory
def test_an_answer_too_large_to_hold_is_refused():
    with Server(story_model(), "-c", 256, "--ram", "100MiB") as server:
        with pytest.raises(openai.BadRequestError, match="need more memory"):
            server.complete("A", n=128, logprobs=20, max_tokens=70, extra_body=ENDLESS)
        assert server.peak_mib() < 100


@caps_memory
def test_bodies_that_arrive_together_stay_within_the_cap():
    body = json.dumps({"prompt": "A", "max_tokens": 1}).encode().ljust(8 * MIB)
    with Server(story_model(), "--ram", "100MiB") as server, ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in range(20)]
        for connection in connections:
            with suppress(ConnectionError):
                connection.sendall(head(len(body)) + body[:-1])
        assert server.complete("A").choices[0].text
        statuses = set()
        for connection in connections:
            with suppress(ConnectionError):
                connection.sendall(body[-1:])
                statuses.add(connection.recv(12))
        assert statuses == {b"HTTP/1.1 200", b"HTTP/1.1 429"}
        assert server.peak_mib() < 100
        assert server.fetch("POST", "/v1/completions", body).status == 200


@pytest.mark.parametrize(
    ("sent", "descriptors"), [(b"", None), (b"GET /hea", None), (b"", 512)], ids=str
)
def test_the_oldest_idle_connection_gives_way(sent, descriptors):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors or most,) * 2)

    flags = ["-c", 100_000, "--idle-timeout", 600]
    with Server(story_model(), *flags, preexec_fn=limit) as server, ExitStack() as stack:
        busy = server.start("POST", "/v1/completions", ENDLESS)
        stack.callback(busy.close)
        server.await_metric("sequences_running", 1)
        idle = []
        for _ in range(1290):
            idle.append(stack.enter_context(server.connect()))
            idle[-1].sendall(sent)
        assert server.fetch("GET", "/health").status == 200
        assert idle[0].recv(1) == b""
        idle[-1].setblocking(False)
        with pytest.raises(BlockingIOError):
            idle[-1].recv(1, socket.MSG_PEEK)
        assert server.metrics()["sequences_running"] == 1
