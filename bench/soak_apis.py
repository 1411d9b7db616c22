"""One conversation in the forms of the three APIs, and the text of their answers.

A conversation is a list of Chat Completions messages.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

TOOL = "look_up"
NAMED = {"name": TOOL, "description": "Finds a word."}
SCHEMA = {"type": "object", "properties": {"word": {"type": "string"}}}
# Short, since the model's tokens are mostly single bytes.
TEMPLATE = """
{%- for tool in tools or [] %}{{ tool.function.name }}: {{ tool.function.description }}{% endfor -%}
{%- for message in messages -%}
  [{{ message.role }}]{{ message.content or '' }}
  {%- for call in message.tool_calls or [] -%}
<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
  {%- endfor -%}
  [end]
{%- endfor -%}
{%- if add_generation_prompt %}[assistant]{% endif -%}
"""


@dataclass(frozen=True)
class Api:
    path: str
    body: Callable[[list[Json], int], Json]  # from the messages and the most tokens
    text: Callable[[Json], str]  # of a whole answer
    delta: Callable[[Json], str]  # of a stream's event


def chat_body(messages: list[Json], most_tokens: int) -> Json:
    tools = [{"type": "function", "function": {**NAMED, "parameters": SCHEMA}}]
    return {"messages": messages, "tools": tools, "max_tokens": most_tokens, "logprobs": True}


def messages_body(messages: list[Json], most_tokens: int) -> Json:
    def convert(message: Json) -> Json:
        if message["role"] == "tool":
            result = {"tool_use_id": message["tool_call_id"], "content": message["content"]}
            return {"role": "user", "content": [{"type": "tool_result", **result}]}
        blocks = [{"type": "text", "text": message["content"]}]
        for call in message.get("tool_calls", []):
            arguments = json.loads(call["function"]["arguments"])
            blocks.append({"type": "tool_use", "id": call["id"], "name": TOOL, "input": arguments})
        return {"role": message["role"], "content": blocks}

    return {
        "model": "any",
        "system": messages[0]["content"],
        "messages": [convert(message) for message in messages[1:]],
        "tools": [{**NAMED, "input_schema": SCHEMA}],
        "max_tokens": most_tokens,
    }


def responses_body(messages: list[Json], most_tokens: int) -> Json:
    items = []
    for message in messages[1:]:
        if message["role"] == "tool":
            result = {"call_id": message["tool_call_id"], "output": message["content"]}
            items.append({"type": "function_call_output", **result})
            continue
        items.append({"role": message["role"], "content": message["content"]})
        for call in message.get("tool_calls", []):
            items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    return {
        "instructions": messages[0]["content"],
        "input": items,
        "tools": [{"type": "function", **NAMED, "parameters": SCHEMA}],
        "max_output_tokens": most_tokens,
        "store": False,  # or memory would rightly grow, up to the store's cap
    }


CHAT = Api(
    "/v1/chat/completions",
    chat_body,
    lambda answer: answer["choices"][0]["message"]["content"],
    lambda event: event["choices"][0]["delta"].get("content", ""),
)
MESSAGES = Api(
    "/v1/messages",
    messages_body,
    lambda answer: "".join(block["text"] for block in answer["content"]),
    lambda event: event["delta"]["text"] if event["type"] == "content_block_delta" else "",
)
RESPONSES = Api(
    "/v1/responses",
    responses_body,
    lambda answer: "".join(part["text"] for item in answer["output"] for part in item["content"]),
    lambda event: event["delta"] if event["type"] == "response.output_text.delta" else "",
)


def logprobs_of(answer_or_event: Json) -> list[float]:
    """Only chats have any."""
    listed = [choice["logprobs"] for choice in answer_or_event.get("choices", [])]
    return [token["logprob"] for part in listed if part for token in part["content"]]


def error_of(answer_or_event: Json) -> str | None:
    if answer_or_event.get("type") == "error" and "message" in answer_or_event:
        return str(answer_or_event["message"])
    error = answer_or_event.get("response", answer_or_event).get("error")
    return str(error["message"]) if error else None
