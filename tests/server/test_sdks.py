"""The common client libraries, with their default settings and only the base URL changed.

The model gives its second answer only once the tool's result has reached it.
"""

import asyncio
import json

import agents
import anthropic
import langchain_core.tools
import langchain_openai
import openai
import pydantic
import pydantic_ai
import pytest
from weather import ADVICE, CALL, QUESTION, weather_server

MESSAGES = [{"role": "user", "content": QUESTION}]
TYPED_ADVICE = ['{"wear": ', '"coat"}']
FINAL_CALL = [
    '<tool_call>\n{"name": "final_result", "arguments": {"wear": "co',
    'at"}}\n</tool_call>',
]


class Outfit(pydantic.BaseModel):
    wear: str


class Place(pydantic.BaseModel):
    city: str


COAT = Outfit(wear="coat")
either_way = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


def weather(city: str) -> str:
    """Looks at the sky."""
    return "drizzle" if city == "Zürich" else "unknown"


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Points every library at the server, and turns off what would reach anything else."""
    agents.set_tracing_disabled(True)

    def start(second, *flags):
        server = weather_server(tmp_path, CALL, second, *flags)
        url = f"http://127.0.0.1:{server.port}"
        for name, value in {
            "OPENAI_BASE_URL": url + "/v1",
            "OPENAI_API_BASE": url + "/v1",
            "ANTHROPIC_BASE_URL": url,
            "OPENAI_API_KEY": "unused",
            "ANTHROPIC_API_KEY": "unused",
            "no_proxy": "127.0.0.1",
            "LANGSMITH_TRACING": "false",
            "LANGSMITH_TRACING_V2": "false",
            "OTEL_SDK_DISABLED": "true",
        }.items():
            monkeypatch.setenv(name, value)
        return server

    return start


@either_way
def test_openai_chat(serve, streamed):
    def ask(messages):
        tools = [openai.pydantic_function_tool(Place, name="weather")]
        fields = {"model": "any", "messages": messages, "tools": tools, "response_format": Outfit}
        if not streamed:
            return client.chat.completions.parse(**fields).choices[0].message
        with client.chat.completions.stream(**fields) as stream:
            return stream.get_final_completion().choices[0].message

    with serve(TYPED_ADVICE), openai.OpenAI() as client:
        first = ask(MESSAGES)
        (call,) = first.tool_calls
        result = weather(call.function.parsed_arguments.city)
        turns = [first, {"role": "tool", "tool_call_id": call.id, "content": result}]
        assert ask(MESSAGES + turns).parsed == COAT


@either_way
def test_openai_responses(serve, streamed):
    def ask(**fields):
        tools = [openai.pydantic_function_tool(Place, name="weather")]
        fields |= {"model": "any", "tools": tools, "text_format": Outfit}
        if not streamed:
            return client.responses.parse(**fields)
        with client.responses.stream(**fields) as stream:
            return stream.get_final_response()

    with serve(TYPED_ADVICE), openai.OpenAI() as client:
        first = ask(input=QUESTION)
        (call,) = first.output
        result = {"call_id": call.call_id, "output": weather(call.parsed_arguments.city)}
        second = ask(
            previous_response_id=first.id, input=[{"type": "function_call_output"} | result]
        )
        assert second.output_parsed == COAT


@either_way
def test_anthropic(serve, streamed):
    with serve(TYPED_ADVICE), anthropic.Anthropic() as client:
        runner = client.beta.messages.tool_runner(
            model="any",
            max_tokens=100,
            messages=MESSAGES,
            tools=[anthropic.beta_tool(weather)],
            output_format=Outfit,
            stream=streamed,
            max_iterations=3,
        )
        assert runner.until_done().parsed_output == COAT


@either_way
@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses", "anthropic"])
def test_pydantic_ai(serve, provider, streamed):
    async def ask():
        agent = pydantic_ai.Agent(f"{provider}:any", tools=[weather], output_type=Outfit)
        async with agent:
            if not streamed:
                return (await agent.run(QUESTION)).output
            async with agent.run_stream(QUESTION) as result:
                return await result.get_output()

    with serve(FINAL_CALL):
        assert asyncio.run(ask()) == COAT


@either_way
@pytest.mark.parametrize("api", ["default", "chat"])
def test_openai_agents(serve, api, streamed):
    async def ask():
        async with openai.AsyncOpenAI() as client:
            model = "any" if api == "default" else agents.OpenAIChatCompletionsModel("any", client)
            tools = [agents.function_tool(weather)]
            agent = agents.Agent("Adviser", model=model, tools=tools, output_type=Outfit)
            if not streamed:
                return (await agents.Runner.run(agent, QUESTION)).final_output
            result = agents.Runner.run_streamed(agent, QUESTION)
            async for _ in result.stream_events():
                pass
            return result.final_output

    with serve(TYPED_ADVICE):
        assert asyncio.run(ask()) == COAT


@either_way
@pytest.mark.parametrize("responses", [False, True], ids=["chat", "responses"])
def test_langchain(serve, responses, streamed):
    with serve(TYPED_ADVICE):
        model = langchain_openai.ChatOpenAI(model="any", use_responses_api=responses)
        tool = langchain_core.tools.tool(weather)
        calling = model.bind_tools([tool])
        if streamed:
            start, *rest = calling.stream(MESSAGES)
            first = sum(rest, start)
        else:
            first = calling.invoke(MESSAGES)
        (call,) = first.tool_calls
        messages = [*MESSAGES, first, tool.invoke(call)]
        typed = model.with_structured_output(Outfit)
        assert (list(typed.stream(messages))[-1] if streamed else typed.invoke(messages)) == COAT


def test_a_format_and_a_forced_call_bind_a_model_that_would_write_prose(serve):
    schema = {"const": {"wear": "hat"}}
    form = {"type": "json_schema", "schema": schema}
    arguments = {
        "type": "object",
        "properties": {"wear": {"enum": ["hat"]}},
        "required": ["wear"],
        "additionalProperties": False,
    }
    with serve(ADVICE), openai.OpenAI() as responses, anthropic.Anthropic() as messages:
        asked = {"model": "any", "input": "drizzle", "max_output_tokens": 200}
        answer = responses.responses.create(**asked, text={"format": form | {"name": "outfit"}})
        assert json.loads(answer.output_text) == {"wear": "hat"}
        tool = {"type": "function", "name": "dress"}
        answer = responses.responses.create(
            **asked, tools=[tool | {"parameters": arguments, "strict": True}], tool_choice=tool
        )
        assert json.loads(answer.output[-1].arguments) == {"wear": "hat"}

        asked = {"model": "any", "messages": [{"role": "user", "content": "drizzle"}]}
        answer = messages.messages.create(**asked, max_tokens=200, output_config={"format": form})
        assert json.loads(answer.content[0].text) == {"wear": "hat"}
        answer = messages.messages.create(
            **asked,
            max_tokens=200,
            tools=[{"name": "dress", "input_schema": arguments, "strict": True}],
            tool_choice={"type": "tool", "name": "dress"},
        )
        assert answer.content[-1].input == {"wear": "hat"}


def test_the_sdks_read_past_heartbeats(serve):
    prompt = "x" * 3000 + " drizzle"
    with serve(ADVICE, "--heartbeat", 0.0001):
        with (
            openai.OpenAI() as client,
            client.responses.stream(model="any", input=prompt) as stream,
        ):
            assert [event.type for event in stream].count("response.in_progress") > 1
            assert stream.get_final_response().output_text == "Take a coat."
        messages = [{"role": "user", "content": "y" + prompt}]
        with (
            anthropic.Anthropic() as client,
            client.messages.stream(model="any", max_tokens=9, messages=messages) as stream,
        ):
            assert stream.get_final_text() == "Take a coat."
