"""Constrained answers and calls of a model with random weights, judged by jsonschema and re."""

import json
import re

import jsonschema
import openai
import pytest
from programs import SPILLWAY, data_file, run
from serving import Server

WORD = {"type": "string", "maxLength": 6}


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def tool(name, parameters, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "a", "strict": True, "schema": schema}}


SCHEMAS = {
    "flat": record(name=WORD, age={"type": "integer", "minimum": 3, "maximum": 120}),
    "nested": record(
        pets={"type": "array", "items": record(kind={"enum": ["猫", 1]}), "maxItems": 3}
    ),
    "pattern": record(zip={"type": "string", "pattern": r"^[0-9]{5}-[a-zé]$"}),
    "recursive": record(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
}
TOOLS = [tool(name, schema, strict=True) for name, schema in SCHEMAS.items()]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("random") / "model.gguf"
    assert (
        run([SPILLWAY, "synth", "--shape", "tiny-llama", "--layers=1", "-o", path]).returncode == 0
    )
    return path


def serve(model, template):
    return Server(model, "--chat-template", data_file(f"templates/{template}.jinja"))


@pytest.fixture(scope="module")
def server(model):
    with serve(model, "Qwen-Qwen2.5-7B-Instruct") as started:
        yield started


def samples(server, **parameters):
    answer = server.chat("Hi", temperature=1, seed=1, n=6, max_tokens=600, **parameters)
    assert {choice.finish_reason for choice in answer.choices} <= {"stop", "tool_calls"}
    return [choice.message for choice in answer.choices]


def check_calls(message):
    assert message.tool_calls and not message.content
    for call in message.tool_calls:
        jsonschema.validate(json.loads(call.function.arguments), SCHEMAS[call.function.name])


@pytest.mark.parametrize("name", SCHEMAS)
def test_an_answer_keeps_to_its_schema(server, name):
    for message in samples(server, response_format=schema_format(SCHEMAS[name])):
        jsonschema.validate(json.loads(message.content), SCHEMAS[name])


def test_json_object_gives_an_object(server):
    closing = {str(3 + ord(character)): 8 for character in '"}'}
    for message in samples(server, response_format={"type": "json_object"}, logit_bias=closing):
        assert isinstance(json.loads(message.content), dict)


@pytest.mark.parametrize(
    "form", [{"regex": "(yes|nö)[0-9]{1,3}"}, {"grammar": 'root ::= ("yes" | "nö") [0-9]{1,3}'}]
)
def test_both_endpoints_keep_to_a_regex_or_a_grammar(server, form):
    completion = server.complete("A", temperature=1, seed=1, extra_body=form | {"ignore_eos": True})
    texts = [message.content for message in samples(server, extra_body=form)]
    for text in [*texts, completion.choices[0].text]:
        assert re.fullmatch("(yes|nö)[0-9]{1,3}", text)


@pytest.mark.parametrize(
    "template",
    ["Qwen-Qwen2.5-7B-Instruct", "Qwen3-Coder", "meta-llama-Llama-3.2-3B-Instruct"],
)
def test_a_required_call_keeps_to_its_functions_schema(model, template):
    with serve(model, template) as server:
        messages = samples(server, tools=TOOLS, tool_choice="required", parallel_tool_calls=False)
    for message in messages:
        check_calls(message)


def test_a_named_function_is_called_once_even_if_it_is_not_strict(server):
    tools = [tool(name, schema) for name, schema in SCHEMAS.items()]
    choice = {"type": "function", "function": {"name": "pattern"}}
    for message in samples(server, tools=tools, tool_choice=choice):
        check_calls(message)
        assert [call.function.name for call in message.tool_calls] == ["pattern"]
    with pytest.raises(openai.BadRequestError, match="among the functions"):
        server.chat("Hi", tools=tools[:1], tool_choice=choice)


def test_tools_and_a_format_allow_either(server):
    both = {"tools": TOOLS, "response_format": schema_format(SCHEMAS["flat"])}
    both["parallel_tool_calls"] = False
    for message in samples(server, logit_bias={str(3 + ord("<")): 100}, **both):
        check_calls(message)
    for message in samples(server, logit_bias={str(3 + ord("{")): 100}, **both):
        jsonschema.validate(json.loads(message.content), SCHEMAS["flat"])


def test_strict_tools_leave_an_answer_free(server):
    options = {"max_tokens": 8, "logit_bias": {str(3 + ord("a")): 100}}
    assert server.chat("Hi", tools=TOOLS, **options).choices[0].message.content == "a" * 8


def test_a_keyword_that_cannot_be_enforced_is_refused_unless_the_tool_is_not_strict(server):
    schema = record(a={"type": "array", "uniqueItems": True})
    for name, value in [
        ("response_format", schema_format(schema)),
        ("tools", [tool("f", schema, strict=True)]),
    ]:
        with pytest.raises(openai.BadRequestError, match="uniqueItems") as refusal:
            server.chat("Hi", extra_body={name: value})
        assert refusal.value.param == name
    server.chat("Hi", max_tokens=1, tools=[tool("f", schema)], tool_choice="required")


def test_an_answer_that_has_begun_cannot_be_constrained(server):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "{"}]
    with pytest.raises(openai.BadRequestError, match="last message"):
        server.chat(messages, response_format={"type": "json_object"})
