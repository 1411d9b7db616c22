"""What a model with random weights writes under each seeded schema, judged by jsonschema."""

import json

from jsonschema import Draft202012Validator
from programs import SPILLWAY, command, run
from random_schemas import Generator
from test_schemas import CHECKER


def test_every_finished_answer_keeps_to_its_schema(tmp_path):
    model, requests, answers = (tmp_path / name for name in ("m.gguf", "in.jsonl", "out.jsonl"))
    made = run([SPILLWAY, "synth", "--shape", "tiny-llama", "--layers=1", "-o", model])
    assert made.returncode == 0
    schemas = [Generator(seed).document_schema()[0] for seed in range(240)]
    lines = [{"prompt": "Hi", "json_schema": schema, "n": 2, "seed": 1} for schema in schemas]
    requests.write_text("".join(json.dumps(line) + "\n" for line in lines))

    done = run(command("batch", model, "-f", requests, "-o", answers, "-t", 1, "-n", 400), 300)

    assert done.returncode == 0, done.stderr
    covered = 0
    for schema, line in zip(schemas, answers.read_bytes().splitlines(), strict=True):
        choices = json.loads(line)["choices"]
        finished = [choice["text"] for choice in choices if choice["finish_reason"] == "stop"]
        for text in finished:
            Draft202012Validator(schema, format_checker=CHECKER).validate(json.loads(text))
        covered += bool(finished)
    assert covered >= 200
