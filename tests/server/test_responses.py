"""OpenAI's Responses API, through its own SDK and against its types."""

import json

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent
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

PATH = "/v1/responses"
TOOLS = [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}]
ASKED = {"model": "any", "input": QUESTION, "tools": TOOLS}
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


@pytest.fixture(scope="module")
def weather(tmp_path_factory):
    with weather_server(tmp_path_factory.mktemp("weather"), THOUGHT + CALL) as server:
        yield server


@pytest.fixture(params=["whole", "streamed"])
def ask(request):
    def ask(server, **fields):
        if request.param == "whole":
            return Response.model_validate(post(server, PATH, ASKED | fields)[1])
        return typed_events(server, **fields)[-1].response

    return ask


def typed_events(server, **fields):
    events = [EVENT.validate_python(e) for e in stream_events(server, PATH, ASKED | fields)]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    return events


def result_of(call):
    return {"type": "function_call_output", "call_id": call.call_id, "output": "drizzle"}


@pytest.mark.parametrize("summary", [None, "auto"])
def test_the_three_ways_to_go_on_make_the_same_prompt(weather, ask, summary):
    first = ask(weather, instructions="Be brief.", reasoning={"summary": summary})
    thought, call = first.output
    assert [part.text for part in thought.summary or thought.content] == ["Ask the sky."]
    assert bool(thought.summary) == bool(summary)
    assert (call.name, call.arguments, call.status) == ("weather", '{"city":"Zürich"}', "completed")
    assert first.usage.output_tokens_details.reasoning_tokens == len(THOUGHT)

    made = {"id": "1", "function": {"name": "weather", "arguments": call.arguments}}
    question = {"role": "user", "content": QUESTION}
    salt = {"cache_salt": first.id}
    tokens = weather.chat(
        [
            question,
            {"role": "assistant", "reasoning_content": "Ask the sky.", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": "1", "content": "drizzle"},
        ],
        tools=[{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
        extra_body=salt,
    ).usage.prompt_tokens
    items = [item.to_dict() for item in first.output]
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    for fields in (
        {"previous_response_id": first.id, "input": [result_of(call)]},
        {"input": [question, *items, result_of(call)]},
        {"input": [question, *references, result_of(call)]},
    ):
        second = ask(weather, **fields, **salt)
        assert (second.output_text, second.status) == ("Take a coat.", "completed")
        assert second.usage.input_tokens == tokens
        assert second.usage.input_tokens_details.cached_tokens == tokens - 1


def test_a_stream_has_its_events_in_order_and_arguments_as_they_come(weather):
    events = typed_events(weather)
    assert [event.type.removeprefix("response.") for event in events] == [
        *("created", "in_progress", "output_item.added", "content_part.added"),
        *["reasoning_text.delta"] * 2,
        *("reasoning_text.done", "content_part.done", "output_item.done", "output_item.added"),
        *["function_call_arguments.delta"] * 3,
        *("function_call_arguments.done", "output_item.done", "completed"),
    ]
    assert [event.delta for event in events[10:13]] == ['{"city":"Zü', "ri", 'ch"}']


def test_a_call_that_is_cut_short_is_incomplete(weather):
    events = typed_events(weather, max_output_tokens=len(THOUGHT + CALL) - 1)
    assert "response.function_call_arguments.done" not in [event.type for event in events]
    response = events[-1].response
    assert events[-1].type == "response.incomplete"
    assert response.incomplete_details.reason == "max_output_tokens"
    call = response.output[-1]
    assert (call.status, call.arguments) == ("incomplete", '{"city":"Züri')


def test_a_call_that_turns_out_malformed_is_incomplete_and_its_text_is_kept(tmp_path):
    with weather_server(tmp_path, MALFORMED_CALL) as server:
        response = typed_events(server)[-1].response
    assert response.output[0].status == "incomplete"
    assert response.output_text == "".join(MALFORMED_CALL)


def test_a_custom_tool_in_a_namespace_gets_free_text(tmp_path):
    script = ['<tool_call>{"name": "files__patch", "arguments": {"input": "a\\n', 'b"}}']
    patch = {"type": "custom", "name": "patch"}
    files = {"type": "namespace", "name": "files", "description": "", "tools": [patch]}
    fields = {
        "tools": [files, {"type": "web_search"}],
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "text": {"verbosity": "low"},
        "prompt_cache_key": "k",
    }
    with weather_server(tmp_path, script) as server:
        events = typed_events(server, **fields)
        assert [event.delta for event in events if event.type.endswith("delta")] == ["a\n", "b"]
        (call,) = events[-1].response.output
        assert (call.namespace, call.name, call.input) == ("files", "patch", "a\nb")
        result = result_of(call) | {"type": "custom_tool_call_output"}
        turns = [{"role": "user", "content": QUESTION}, call.to_dict(), result]
        assert (
            typed_events(server, input=turns, **fields)[-1].response.output_text == "Take a coat."
        )
        assert typed_events(server, max_output_tokens=1, **fields)[-1].response.output == []


def test_a_response_is_kept_until_it_is_deleted_unless_store_is_off(weather):
    responses = weather.client.responses
    kept = responses.create(**ASKED)
    assert responses.retrieve(kept.id) == kept
    responses.delete(kept.id)
    for gone in (kept, responses.create(**ASKED, store=False)):
        with pytest.raises(openai.NotFoundError):
            responses.retrieve(gone.id)
        with pytest.raises(openai.BadRequestError, match="was not found") as refusal:
            responses.create(**ASKED, previous_response_id=gone.id)
        assert refusal.value.code == "previous_response_not_found"


def test_keys_neither_see_nor_crowd_out_each_others_responses(tmp_path):
    flags = ["--api-key", "a", "--api-key", "b", "--ram", "512MiB"]
    with weather_server(tmp_path, ADVICE, ["Cued."], *flags) as server:

        def create(key, **fields):
            return post(server, PATH, {"input": "Hi"} | fields, Authorization=f"Bearer {key}")

        own = create("a")[1]
        assert create("b", previous_response_id=own["id"])[0] == 400
        assert create("b", input=[{"id": own["output"][0]["id"]}])[0] == 400
        for method in ("GET", "DELETE"):
            assert (
                server.fetch(method, f"{PATH}/{own['id']}", None, {"x-api-key": "b"}).status == 404
            )
        # The store has 4 MiB under this cap.
        large = [create("b", metadata={"pad": "x" * (1 << 20)})[1]["id"] for _ in range(5)]
        found = [create("b", previous_response_id=name)[0] for name in large]
        assert found == [400, 400, 200, 200, 200]
        assert create("a", previous_response_id=own["id"])[0] == 200


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "'input_image'"),
        ({"input": [{"type": "computer_call"}]}, "input[0] has the type 'computer_call'"),
        ({"input": [{"type": "function_call"}]}, "input[0].name"),
        ({"input": [{"id": "_"}]}, "was not found"),
        ({"input": [7]}, "input[0].role"),
        ({"input": None}, "input must be"),
        ({"input": []}, "input must be"),
        ({"instruction": "Be brief."}, '"instructions"'),
        ({"previous_responseId": "resp_1"}, '"previous_response_id"'),
        ({"text": {"format": {"type": "json"}}}, "text.format"),
        ({"guided_json": {"type": "object"}}, "json_schema"),
        ({"json_schema": {"name": "book", "schema": {"type": "object"}}}, "any value"),
        ({"background": True}, "background"),
        ({"conversation": "c"}, "previous_response_id"),
        ({"tool_choice": {"type": "web_search"}}, "only functions"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"include": ["message.output_text.logprobs"]}, "logprobs"),
    ],
    ids=lambda value: json.dumps(value)[:40],
)
def test_a_refusal_names_its_cause(weather, fields, cause):
    status, body = post(weather, PATH, ASKED | fields)
    assert status == 400
    assert cause in body["error"]["message"]
