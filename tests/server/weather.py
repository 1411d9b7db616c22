"""A scripted model that asks for the weather, and answers once it has heard of drizzle."""

import json

from programs import data_file
from scripted_model import write_scripted_model
from serving import Server

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
CALL = [
    '<tool_call>\n{"name": "weather", ',
    '"arguments": {"city": "Zü',
    "ri",
    'ch"}}\n</tool_call>',
]
THOUGHT = ["<think>\nAsk", " the sky.\n</think>\n\n"]
MALFORMED_CALL = [*CALL[:-1], 'ch" oops\n</tool_call>']
ADVICE = ["Take", " a coat."]
QUESTION = "What shall I wear?"


def weather_server(folder, first=CALL, second=ADVICE, *flags, cue="drizzle"):
    template = data_file("templates/Qwen-Qwen3-0.6B.jinja").read_text()
    model = write_scripted_model(folder / "model.gguf", template, first, cue, second)
    return Server(model, "-t", 0, *flags)


def post(server, path, body, **headers):
    response = server.fetch("POST", path, body, headers)
    return response.status, json.loads(response.text)


def stream_events(server, path, body):
    """Checks that each event is named after its type."""
    text = server.fetch("POST", path, body | {"stream": True}).text
    events = []
    for block in text.removesuffix("\n\n").split("\n\n"):
        name, data = block.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == "event: " + events[-1]["type"]
    return events
