"""Tool calls and reasoning, through real templates and models that are wired to give them."""

import json

import openai
import pytest
from programs import STORY_TEMPLATE, data_file
from scripted_model import with_controls, write_failing_model, write_scripted_model
from serving import Server
from weather import stream_events

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
QWEN = "Qwen-Qwen2.5-7B-Instruct"
QWEN_CALL = [
    "<tool_call>",
    '\n{"name": "weather", ',
    '"arguments": {"city": "Zür',
    'ich"}}\n</tool',
    "_call>",
]
SECOND_CALL = ['\n<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>']
HARMONY = "openai-gpt-oss-120b"
HARMONY_CALL = with_controls(
    "<|channel|>analysis<|message|>Ask the sky.<|end|><|start|>assistant<|channel|>commentary "
    'to=functions.weather <|constrain|>json<|message|>{"city":"Zürich"}<|call|>Unsaid.'
)
CALLS = {
    HARMONY: HARMONY_CALL,
    "google-gemma-4-31B-it": with_controls(
        '<|tool_call>call:weather{city:<|"|>Zürich<|"|>}<tool_call|><|tool_response>Unsaid.',
        "<.*?>",
    ),
    "GLM-4.6": with_controls(
        "\n<think></think>\n<tool_call>weather\n<arg_key>city</arg_key>\n"
        "<arg_value>Zürich</arg_value>\n</tool_call><|observation|>Unsaid.",
        "<.*?>",
    ),
    "Mistral-Small-3.2-24B-Instruct-2506": with_controls(
        '[TOOL_CALLS]weather[CALL_ID]a1b2c3d4e[ARGS]{"city": "Zürich"}', r"\[.*?\]"
    ),
    QWEN: QWEN_CALL,
    "Qwen3-Coder": [
        "<tool_call>\n<function=weather>\n<param",
        "eter=city>\nZürich\n</parameter>",
        "\n</function>\n</tool_call>",
    ],
    "meta-llama-Llama-3.1-8B-Instruct": [
        '{"name": "wea',
        'ther", "parameters": {"city"',
        ': "Zürich"}}',
    ],
}


@pytest.fixture
def scripted(tmp_path):
    def start(template, *script):
        source = data_file(f"templates/{template}.jinja").read_text()
        return Server(write_scripted_model(tmp_path / "model.gguf", source, *script))

    return start


@pytest.fixture(params=["whole", "streamed"])
def ask(request):
    def whole(server, messages, **parameters):
        return server.chat(messages, max_tokens=50, **parameters).choices[0]

    def streamed(server, messages, **parameters):
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in server.chat(messages, max_tokens=50, stream=True, **parameters):
            state.handle_chunk(chunk)
        return state.get_final_completion().choices[0]

    return whole if request.param == "whole" else streamed


def cities(choice):
    return [json.loads(call.function.arguments)["city"] for call in choice.message.tool_calls]


@pytest.mark.parametrize("template", CALLS)
def test_a_tool_call_makes_the_round_trip(scripted, ask, template):
    # The model gives its second answer only if the tool's result reaches it.
    with scripted(template, CALLS[template], "drizzle", ["Take", " a coat."]) as server:
        messages = [{"role": "user", "content": "What shall I wear?"}]
        first = ask(server, messages, tools=TOOLS)
        (call,) = first.message.tool_calls
        assert (first.finish_reason, call.function.name) == ("tool_calls", "weather")
        assert cities(first) == ["Zürich"]
        assert not first.message.content

        messages += [first.message, {"role": "tool", "tool_call_id": call.id, "content": "drizzle"}]
        second = ask(server, messages, tools=TOOLS)
        assert (second.message.content, second.finish_reason) == ("Take a coat.", "stop")
        assert second.message.tool_calls is None


def test_parallel_calls_have_their_own_ids_and_can_be_switched_off(scripted, ask):
    with scripted(QWEN, QWEN_CALL + SECOND_CALL) as server:
        both = ask(server, "Hi", tools=TOOLS)
        assert cities(both) == ["Zürich", "Oslo"]
        assert len({call.id for call in both.message.tool_calls}) == 2
        assert cities(ask(server, "Hi", tools=TOOLS, parallel_tool_calls=False)) == ["Zürich"]
        assert ask(server, "Hi", tools=TOOLS, tool_choice="none").message.tool_calls is None


def test_tools_are_refused_where_their_calls_could_not_be_read(tmp_path):
    source = "{{ tools }}{{ messages[0].content }}"
    with (
        Server(write_scripted_model(tmp_path / "model.gguf", source, ["Yes."])) as server,
        pytest.raises(openai.BadRequestError, match="cannot be read"),
    ):
        server.chat("Hi", tools=TOOLS)


def test_tools_are_refused_where_a_known_marker_holds_another_form_of_call(tmp_path):
    source = data_file("newer-templates/MiniMax-M3.jinja").read_text().replace("invoke", "run")
    script = ["<mm:think>Hm.</mm:think>", "Yes."]
    with Server(write_scripted_model(tmp_path / "model.gguf", source, script)) as server:
        with pytest.raises(openai.BadRequestError, match="cannot be read"):
            server.chat("Hi", tools=TOOLS)
        assert server.chat("Hi").choices[0].message.content == "Yes."


def said(role, content="Hi", **fields):
    return {"role": role, "content": content, **fields}


def called(arguments):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return [said("assistant", None, tool_calls=[call]), said("tool", tool_call_id="1")]


CUE = "31415926535897932384626"
USER = said("user")
NEMO = "mistralai-Mistral-Nemo-Instruct-2407"
HISTORIES = {
    "system then developer": ("Qwen3.5-4B", [said("system"), said("developer", CUE), USER]),
    "later system": ("HuggingFaceTB-SmolLM3-3B", [USER, said("system", CUE), USER]),
    "user after result": (NEMO, [USER, *called("{}"), said("user", CUE)]),
    "two users": (NEMO, [said("user", CUE), USER]),
    "system before result": (NEMO, [said("system", CUE), USER, *called("{}")]),
    "cut arguments": (QWEN, [USER, *called('{"city": "' + CUE)]),
    "long number": (QWEN, [USER, *called(f'{{"city": {CUE}}}')]),
}


@pytest.mark.parametrize("name", HISTORIES)
def test_a_history_that_clients_send_reaches_the_model(scripted, name):
    template, messages = HISTORIES[name]
    with scripted(template, ["Unheard."], CUE, ["Heard."]) as server:
        message = server.chat(messages).choices[0].message
        assert (message.content or message.reasoning_content) == "Heard."


def test_harmony_takes_a_choice_of_numbers_with_a_default(scripted):
    schema = {"type": "object", "properties": {"seats": {"enum": [1, 2], "default": 1}}}
    tools = [{"type": "function", "function": {"name": "book", "parameters": schema}}]
    with scripted(HARMONY, ["Unheard."], "default: 1,", ["Heard."]) as server:
        assert server.chat("Hi", tools=tools).choices[0].message.content == "Heard."


@pytest.mark.parametrize(
    "script",
    [
        "</think><tool_call><function=weather><parameter=city>\nOslo\n</parameter>\n</tool_call>",
        "</think><tool_call><function=weather><parameter=city>Oslo</parameter/></function>",
        "</think><function=weather><parameter=day>1<parameter=city>Oslo</parameter></tool_call>",
        "Hm.<tool_call><function=weather><parameter=city>Oslo</parameter></function></tool_call>",
    ],
)
def test_a_call_with_a_slip_or_in_an_open_thought_is_made(scripted, script):
    with scripted("Qwen3.5-4B", [script]) as server:
        assert cities(server.chat("Hi", tools=TOOLS).choices[0]) == ["Oslo"]


def test_the_assistants_last_message_is_continued_as_content(scripted, ask):
    with scripted("Qwen3.5-4B", ["Yes."]) as server:
        for begun in ("<think>\nHm.\n</think>", "Oh. "):
            assert ask(server, [USER, said("assistant", begun)]).message.content == "Yes."


def test_a_stop_string_ends_the_answer_and_not_the_thought(scripted, ask):
    script = ["A.\n", "B.", "</think>", "\n\n", "Yes.", "\nNo.", " Unsaid."]
    with scripted("Qwen3.5-4B", script) as server:
        choice = ask(server, "Hi", stop="\n")
        assert (choice.message.reasoning_content, choice.message.content) == ("A.\nB.", "Yes.")
        assert server.chat("Hi", stop="\n").usage.completion_tokens == len(script) - 1


def test_harmony_gets_its_reasoning_back_with_the_result(scripted, ask):
    # The same characters as a marker, but from an ordinary token.
    heard = [*with_controls("<|channel|>final<|message|>"), "Heard ", "<|end|> too."]
    with scripted(HARMONY, HARMONY_CALL, "the sky", heard) as server:
        messages = [{"role": "user", "content": "Hi"}]
        first = ask(server, messages, tools=TOOLS, logprobs=True)
        assert first.message.reasoning_content == "Ask the sky."
        assert [entry.token for entry in first.logprobs.content] == HARMONY_CALL[:-2]
        messages += [first.message, {"role": "tool", "content": "dry"}]
        assert ask(server, messages, tools=TOOLS).message.content == "Heard <|end|> too."


def test_harmony_is_told_the_effort(scripted):
    with scripted(HARMONY, ["Usual."], "Reasoning: high", ["Hard."]) as server:
        assert server.chat("Hi").choices[0].message.content == "Usual."
        assert server.chat("Hi", reasoning_effort="high").choices[0].message.content == "Hard."
        with pytest.raises(openai.BadRequestError, match="reasoning_effort must be"):
            server.chat("Hi", reasoning_effort="much")


def test_reasoning_is_kept_apart_from_content(scripted, ask):
    with scripted("Qwen-Qwen3-0.6B", ["<think>", "\nHm", "m.\n</th", "ink>\n\n", "Yes."]) as server:
        message = ask(server, "Hi").message
        assert (message.reasoning_content, message.content) == ("Hmm.", "Yes.")


@pytest.mark.parametrize(
    "switch",
    [
        {"reasoning_effort": "none"},
        {"enable_thinking": False},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ],
    ids=str,
)
def test_thinking_can_be_switched_off(scripted, switch):
    # Qwen 3 is told not to think by an empty, closed thought in its prompt.
    with scripted("Qwen-Qwen3-0.6B", ["On."], "\n\n</think>", ["Off."]) as server:
        assert server.chat("Hi").choices[0].message.content == "On."
        assert server.chat("Hi", extra_body=switch).choices[0].message.content == "Off."


def test_a_character_of_several_tokens_is_streamed_whole(scripted):
    with scripted(QWEN, [bytes([byte]) for byte in "歪".encode()]) as server:
        chunks = [chunk.choices[0] for chunk in server.chat("Hi", stream=True, logprobs=True)]
        assert [chunk.delta.content for chunk in chunks] == ["", "歪", None]
        assert [entry.bytes for entry in chunks[1].logprobs.content] == [[0xE6], [0xAD], [0xAA]]


def test_a_failure_while_running_reaches_its_client_and_the_server_goes_on(tmp_path):
    with Server(write_failing_model(tmp_path / "model.gguf", "boom")) as server:
        with pytest.raises(openai.InternalServerError, match="logit nan"):
            server.complete("boom")
        with pytest.raises(openai.APIError, match="logit nan"):
            list(server.complete("boom", stream=True))
        assert server.complete("Hi").choices[0].text == "Fine."


def test_arguments_stream_as_they_are_written_and_a_cut_call_is_not_valid(scripted):
    def stream(most):
        chunks = [
            c.choices[0] for c in server.chat("Hi", tools=TOOLS, stream=True, max_tokens=most)
        ]
        assert not any(chunk.delta.content for chunk in chunks)
        calls = [call.function for chunk in chunks for call in chunk.delta.tool_calls or []]
        return [(call.name, call.arguments) for call in calls], chunks[-1].finish_reason

    with scripted(QWEN, QWEN_CALL) as server:
        start = ("weather", '{"city":"Zür')
        assert stream(50) == ([start, (None, "ich"), (None, '"}')], "tool_calls")
        assert stream(3) == ([start], "length")


def test_a_failure_ends_each_apis_stream_in_its_own_form(tmp_path):
    messages = [said("user", "boom")]
    with Server(write_failing_model(tmp_path / "model.gguf", "boom"), *STORY_TEMPLATE) as server:
        error = stream_events(server, "/v1/messages", {"messages": messages})[-1]
        assert (error["type"], error["error"]["type"]) == ("error", "api_error")
        error, failed = stream_events(server, "/v1/responses", {"input": messages})[-2:]
        assert (error["type"], failed["response"]["status"]) == ("error", "failed")
        with pytest.raises(openai.APIError, match="logit nan"):
            list(server.client.responses.create(model="any", input=messages, stream=True))
