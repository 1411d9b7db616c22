"""HTTP, limits, access and the life of the process."""

import http.client
import json
import os

import openai
import pytest
from programs import STORY_PROMPT, command, greedy_story, run, story_model
from serving import Server

SHORT = {"prompt": STORY_PROMPT, "temperature": 0, "max_tokens": 9}
ENDLESS = {"prompt": STORY_PROMPT, "ignore_eos": True}
MIB = 1 << 20


def roomy_server(*flags):
    return Server(story_model("stories-wide-Q8_0"), "-c", 100_000, *flags)


def message_of(response):
    error = json.loads(response.text)["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return error["message"]


def exchange(server, request):
    with server.connect() as connection:
        connection.sendall(request)
        return connection.makefile("rb").read()


@pytest.mark.parametrize("stream", [False, True])
def test_the_work_of_a_client_that_hangs_up_stops(stream):
    with roomy_server() as server:
        connection = server.start("POST", "/v1/completions", ENDLESS | {"stream": stream})
        server.await_metric("sequences_running", 1)
        connection.close()
        server.await_metric('responses_total{status="499"}', 1)
        passes = server.metrics()["passes_total"]
        server.await_metric("sequences_running", 0)
        assert server.metrics()["passes_total"] <= passes + 1


def test_comments_keep_a_stream_open_during_a_long_prompt():
    with roomy_server("--heartbeat", 0.001) as server:
        body = {"prompt": [378] * 1000, "max_tokens": 1, "stream": True}
        response = server.fetch("POST", "/v1/completions", body)
        assert response.headers["Content-Type"] == "text/event-stream"
        assert response.text.startswith(": working\n\n")
        assert response.text.endswith("data: [DONE]\n\n")
        assert (
            list(server.complete([261] * 1000, max_tokens=1, stream=True))[-1]
            .choices[0]
            .finish_reason
        )


def test_a_full_queue_turns_requests_away_until_there_is_room():
    with roomy_server("--queue", 1) as server:
        connection = server.start("POST", "/v1/completions", ENDLESS)
        server.await_metric("sequences_running", 1)
        with pytest.raises(openai.RateLimitError, match="limit of 1"):
            server.complete("A")
        unsent = b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n"
        assert exchange(server, unsent).startswith(b"HTTP/1.1 429")
        connection.close()
        server.await_metric("sequences_running", 0)
        assert server.complete("A").choices[0].text


def test_sigterm_finishes_the_request_in_hand_and_takes_no_more():
    with roomy_server() as server, server.connect() as idle:
        chunks = server.complete(
            STORY_PROMPT,
            max_tokens=600,
            stream=True,
            stream_options={"include_usage": True},
            extra_body={"ignore_eos": True},
        )
        server.process.terminate()
        while "Finishing" not in (line := server.process.stderr.readline()):
            assert line
        with pytest.raises(ConnectionRefusedError):
            server.connect()
        assert idle.recv(1) == b""
        assert list(chunks)[-1].usage.completion_tokens == 600
        assert server.process.wait(30) == 0


def test_a_silent_client_is_dropped_after_the_idle_time():
    with Server(story_model(), "--idle-timeout", 0.2) as server:
        assert exchange(server, b"") == b""
        assert (
            exchange(server, b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{") == b""
        )


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("POST", "/v1/completions", '{"prompt": ', 400, "not valid JSON"),
        ("POST", "/v1/completions", b'{"prompt": "\xff"}', 400, "UTF-8"),
        ("POST", "/v1/completions", "", 400, "not valid JSON"),
        ("POST", "/v1/completions", "[]", 400, "JSON object"),
        ("POST", "/v1/completions", "[" * 65 + "]" * 65, 400, "64 levels"),
        ("POST", "/v1/completions", {"prompt": [1, 512]}, 400, "below 512"),
        ("POST", "/v1/completions", {"prompt": "A", "temperature": -1}, 400, "temperature"),
        ("POST", "/v1/completions", {"prompt": ["A"] * 65, "n": 2}, 400, "limit is 128"),
        ("POST", "/v1/completions", b" " * (8 * MIB + 1), 413, "8.0 MiB"),
        ("POST", "/v1/completions", [b" " * MIB] * 9, 413, "8.0 MiB"),
        ("POST", "/v1/chat/completions", {"messages": [{"role": "king"}]}, 400, "messages[0].role"),
        ("POST", "/v1/chat/completions", {"messages": [[]] * 200_000}, 400, "200000"),
        ("GET", "/v1/completions", None, 405, "takes POST"),
        ("GET", "/v1/modelsx", None, 404, "/v1/models"),
        ("POST", "/v1/embeddings", "{}", 404, "/v1/chat/completions"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_gets_an_error_in_openais_shape(stories, method, path, body, status, cause):
    response = stories.fetch(method, path, body)
    assert response.status == status
    assert cause in message_of(response)


def test_broken_http_is_refused(stories):
    assert exchange(stories, b"Hello\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert stories.fetch("GET", "/health", headers={"Cookie": "x" * 40_000}).status == 431


def test_a_body_may_be_chunked_padded_or_start_with_a_byte_order_mark(stories):
    body = json.dumps(SHORT).encode()
    for variant in ([body[:9], body[9:]], body.ljust(8 * MIB), b"\xef\xbb\xbf" + body + b"\r\n"):
        answer = json.loads(stories.fetch("POST", "/v1/completions?api-version=1", variant).text)
        assert (
            answer["choices"][0]["text"]
            == stories.complete(STORY_PROMPT, max_tokens=9).choices[0].text
        )


def test_a_client_that_expects_100_continue_gets_it(stories):
    body = json.dumps(SHORT).encode()
    with stories.connect() as connection:
        connection.sendall(
            b"POST /v1/completions HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
            % len(body)
        )
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        response = http.client.HTTPResponse(connection)
        response.begin()
        assert greedy_story().startswith(json.load(response)["choices"][0]["text"])


def test_a_stream_to_an_http_1_0_proxy_is_not_chunked(stories):
    body = json.dumps(SHORT | {"stream": True}).encode()
    request = b"POST /v1/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n" % len(body)
    events = exchange(stories, request + body).split(b"\r\n\r\n")[1].split(b"\n\n")
    assert events[-2:] == [b"data: [DONE]", b""]
    assert all(event.startswith(b"data: {") for event in events[:-2])


def test_one_connection_serves_several_requests(stories):
    responses = exchange(
        stories, b"HEAD /health HTTP/1.1\r\n\r\nGET /health HTTP/1.1\r\nConnection: close\r\n\r\n"
    )
    assert (responses.count(b"200 OK"), responses.count(b'{"status":"ok"}')) == (2, 1)


@pytest.mark.parametrize(
    ("flags", "variables"), [(["--api-key", "sesame"], {}), ([], {"SPILLWAY_API_KEY": "sesame"})]
)
def test_a_key_guards_all_but_health(flags, variables):
    with Server(story_model(), *flags, env=os.environ | variables) as server:
        for wrong in ("sesam", "sesamesesame", "SESAME"):
            with pytest.raises(openai.AuthenticationError):
                server.client.with_options(api_key=wrong).models.list()
        assert server.fetch("POST", "/v1/completions", SHORT).status == 401
        assert server.fetch("GET", "/metrics").status == 401
        assert server.fetch("GET", "/health").status == 200
        assert server.client.with_options(api_key="sesame").models.list().data
        assert server.fetch("GET", "/v1/models", headers={"x-api-key": "sesame"}).status == 200
        assert server.fetch("GET", "/v1/models", headers={"x-api-key": "sesam"}).status == 401


def test_a_file_of_keys_may_have_comments_blank_lines_and_any_line_ends(tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfone\r\n\r\n#old\r\n two ")
    with Server(story_model(), "--api-key-file", tmp_path / "keys") as server:
        for key, status in {"one": 200, "two": 200, "#old": 401, "": 401}.items():
            assert server.fetch("GET", "/v1/models", headers={"x-api-key": key}).status == status


def test_web_pages_are_refused_unless_their_origin_is_allowed(stories):
    page = {"Origin": "http://localhost:3000"}
    refused = stories.fetch("POST", "/v1/completions", SHORT, page)
    assert (refused.status, refused.headers["Access-Control-Allow-Origin"]) == (403, None)
    assert "--allow-origin" in message_of(refused)
    assert stories.fetch("GET", "/v1/models", headers={"Host": "page.example"}).status == 403

    with Server(
        story_model(), "--allow-origin", "http://localhost:3000/", "--api-key", "k"
    ) as server:
        asking = page | {"Access-Control-Request-Headers": "authorization"}
        preflight = server.fetch("OPTIONS", "/v1/completions", headers=asking)
        assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (
            204,
            "authorization",
        )
        key = {"Authorization": "Bearer k"}
        allowed = server.fetch("POST", "/v1/completions", SHORT, page | key)
        assert (allowed.status, allowed.headers["Access-Control-Allow-Origin"]) == (
            200,
            page["Origin"],
        )
        other = {"Origin": "http://localhost:30001"}
        assert server.fetch("POST", "/v1/completions", SHORT, other | key).status == 403


def test_metrics_count_what_was_served():
    with Server(story_model()) as server:
        server.complete(STORY_PROMPT, max_tokens=9)
        server.fetch("GET", "/nowhere")
        server.await_metric('responses_total{status="404"}', 1)
        metrics = server.metrics()
    assert (metrics["prompt_tokens_total"], metrics["generated_tokens_total"]) == (5, 9)
    assert metrics["first_token_seconds_count"] == metrics['request_seconds_bucket{le="+Inf"}'] == 1


def test_a_port_in_use_is_reported(stories):
    result = run(command("serve", story_model(), "--port", stories.port))
    assert result.returncode == 1
    assert f"port {stories.port}" in result.stderr


@pytest.mark.parametrize(
    "flag",
    [
        ("--port", 65536),
        ("--queue", 0),
        ("--api-key", ""),
        ("--api-key-file", "/dev/null"),
        ("--allow-origin", "localhost"),
        ("--heartbeat", 0),
    ],
    ids=str,
)
def test_a_bad_flag_is_refused_by_name(flag):
    result = run(
        command("serve", story_model(), *flag, *([] if flag[0] == "--port" else ["--port", 0]))
    )
    assert result.returncode == 2
    assert flag[0] in result.stderr
