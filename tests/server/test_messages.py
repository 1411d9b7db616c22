"""Anthropic's Messages API, through its own SDK and against its types."""

import json

import anthropic
import pydantic
import pytest
from weather import (
    ADVICE,
    CALL,
    MALFORMED_CALL,
    QUESTION,
    SCHEMA,
    THOUGHT,
    post,
    stream_events,
    weather_server,
)

PATH = "/v1/messages"
TOOLS = [{"name": "weather", "description": "Looks up.", "input_schema": SCHEMA}]
ASKED = {"model": "any", "max_tokens": 50, "messages": [{"role": "user", "content": QUESTION}]}
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
EVENT = pydantic.TypeAdapter(anthropic.types.RawMessageStreamEvent)


def client_of(server, key="unset"):
    return anthropic.Anthropic(
        base_url=f"http://127.0.0.1:{server.port}",
        api_key=key,
        max_retries=0,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
    )


@pytest.fixture(scope="module")
def weather(tmp_path_factory):
    with weather_server(tmp_path_factory.mktemp("weather"), THOUGHT + CALL) as server:
        yield server


@pytest.fixture(params=["whole", "streamed"])
def ask(request):
    def ask(server, **fields):
        with client_of(server) as client:
            if request.param == "whole":
                return client.messages.create(**ASKED | fields)
            with client.messages.stream(**ASKED | fields) as stream:
                return stream.get_final_message()

    return ask


def prompt_tokens(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def test_a_thought_and_a_call_make_the_round_trip(weather, ask):
    first = ask(weather, tools=TOOLS, **THINKING)
    thought, call = first.content
    assert (thought.thinking, first.stop_reason) == ("Ask the sky.", "tool_use")
    assert thought.signature
    assert (call.name, call.input) == ("weather", {"city": "Zürich"})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "drizzle"}
    turns = [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    second = ask(weather, tools=TOOLS, messages=ASKED["messages"] + turns, **THINKING)
    assert [block.text for block in second.content] == ["Take a coat."]
    assert (second.stop_reason, second.usage.output_tokens) == ("end_turn", len(ADVICE))
    assert second.usage.cache_read_input_tokens >= prompt_tokens(first.usage) - 1


def test_a_request_is_the_same_prompt_as_its_chat(weather):
    call = {"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "Oslo"}}
    marked = {"cache_control": {"type": "ephemeral"}}
    failed = {"type": "tool_result", "tool_use_id": "1", "is_error": True}
    body = ASKED | {
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cch=1a2b3;"},
            {"type": "text", "text": "Be brief.", **marked},
        ],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Hi", **marked}]},
            {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}, call]},
            {
                "role": "user",
                "content": [
                    failed | {"content": [{"type": "text", "text": "No sky."}]},
                    {"type": "text", "text": "Go on."},
                ],
            },
        ],
        "tools": [TOOLS[0] | marked, {"type": "web_search_20250305", "name": "web_search"}],
        "metadata": {"user_id": "u"},
        "context_management": {"edits": []},
        "thinking": {"type": "adaptive"},
        "cache_salt": "same prompt",
    }
    function = {"name": "weather", "description": "Looks up.", "parameters": SCHEMA}
    made = {"id": "1", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    chat = weather.chat(
        [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": "1", "content": "Error: No sky."},
            {"role": "user", "content": "Go on."},
        ],
        tools=[{"type": "function", "function": function}],
        extra_body={"cache_salt": "same prompt"},
    )
    usage = post(weather, PATH + "?beta=true", body, **{"anthropic-beta": "any"})[1]["usage"]
    tokens = chat.usage.prompt_tokens
    assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (1, tokens - 1)
    assert post(weather, PATH + "/count_tokens", body) == (200, {"input_tokens": tokens})


def test_a_stream_has_the_sdks_events_in_order_and_arguments_as_they_come(weather):
    body = ASKED | THINKING | {"tools": TOOLS}
    anthropic.types.Message.model_validate(post(weather, PATH, body)[1])
    events = [EVENT.validate_python(event) for event in stream_events(weather, PATH, body)]
    block = ["content_block_start", *["content_block_delta"] * 3, "content_block_stop"]
    expected = ["message_start", *block, *block, "message_delta", "message_stop"]
    assert [event.type for event in events] == expected
    assert [event.delta.partial_json for event in events[7:10]] == ['{"city":"Zü', "ri", 'ch"}']


def test_reasoning_is_shown_only_if_it_was_asked_for(weather, ask):
    assert [block.type for block in ask(weather, tools=TOOLS).content] == ["tool_use"]


def test_a_call_that_is_cut_short_never_stops_its_block(weather):
    body = ASKED | {"tools": TOOLS, "max_tokens": len(THOUGHT + CALL) - 1}
    events = stream_events(weather, PATH, body | {"stop_sequences": ["\n"]})
    assert "content_block_stop" not in [event["type"] for event in events]
    assert events[-2]["delta"]["stop_reason"] == "max_tokens"
    assert [block["type"] for block in post(weather, PATH, body)[1]["content"]] == ["text"]


def test_a_call_that_turns_out_malformed_fails_its_stream(tmp_path):
    with weather_server(tmp_path, MALFORMED_CALL) as server:
        events = stream_events(server, PATH, ASKED | {"tools": TOOLS})
    assert "content_block_stop" not in [event["type"] for event in events]
    assert events[-1]["error"]["type"] == "api_error"


def test_the_stop_sequence_that_was_met_is_named(weather, ask):
    messages = [{"role": "user", "content": "drizzle"}]
    message = ask(weather, messages=messages, stop_sequences=["hat", "e a"])
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", "e a")
    assert message.content[0].text == "Tak"


def test_tokens_are_counted_beyond_the_context(weather):
    def body(letters):
        return ASKED | {"messages": [{"role": "user", "content": "x" * letters}]}

    counts = [post(weather, PATH + "/count_tokens", body(n))[1]["input_tokens"] for n in (1, 5001)]
    assert counts[1] - counts[0] == 5000
    assert post(weather, PATH, body(5001))[1]["error"]["message"].startswith("prompt is too long")


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
PDF = {"type": "document", "source": {"type": "base64", "data": ""}}


def saying(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (saying(IMAGE), "messages[0].content[0] has the type 'image'"),
        (saying({"type": "tool_result", "tool_use_id": "1", "content": [IMAGE]}), "'image'"),
        (saying(PDF), "content[0].source has the type 'base64'"),
        (saying(7), "messages[0].content[0].type must be a string"),
        ({"messages": []}, "messages must be"),
        ({"messages": [{"role": "tool", "content": ""}]}, "messages[0].role"),
        ({"system": 1}, "system must be"),
        ({"tools": [{}]}, "tools[0].name"),
        ({"tool_choice": {"type": "all"}}, "tool_choice.type"),
        ({"temprature": 1}, "temperature"),
        ({"sytem": "Be brief."}, '"system"'),
        ({"stop_sequence": ["."]}, '"stop_sequences"'),
        ({"thinkng": {"type": "enabled"}}, '"thinking"'),
        ({"thinking": {"type": "off"}}, "thinking.type"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "input_schema"),
        ({"n": 2}, "n and logprobs"),
    ],
    ids=lambda value: json.dumps(value)[:40],
)
def test_a_refusal_names_its_cause_in_anthropics_shape(weather, fields, cause):
    status, body = post(weather, PATH, ASKED | fields)
    error = anthropic.types.ErrorResponse.model_validate(body | {"request_id": None}).error
    assert (status, error.type) == (400, "invalid_request_error")
    assert cause in error.message


def test_the_key_is_read_from_its_header(tmp_path):
    with weather_server(tmp_path, ADVICE, ["Cued."], "--api-key", "secret") as server:
        with client_of(server, "secret") as client:
            assert client.messages.create(**ASKED).content[0].text == "Take a coat."
        with (
            client_of(server) as client,
            pytest.raises(anthropic.AuthenticationError, match="authentication_error"),
        ):
            client.messages.create(**ASKED)
