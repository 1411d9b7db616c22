"""Prints the tokens per pass of answers under a JSON schema, with and without forced tokens.

Usage: forced_tokens.py -- build/bin/spillway run -m MODEL [FLAG...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

TEXT = {"type": "string", "maxLength": 40}
FIELDS = {
    "first_name": TEXT,
    "last_name": TEXT,
    "age_in_years": {"type": "integer", "minimum": 0, "maximum": 120},
    "city_of_residence": TEXT,
    "employment_status": {"enum": ["employed", "retired", "student"]},
    "has_children": {"type": "boolean"},
}
SCHEMA = {
    "type": "object",
    "properties": FIELDS,
    "required": list(FIELDS),
    "additionalProperties": False,
}
PEOPLE = [
    "Maria Keller, 34, is a nurse in Hamburg and has two sons.",
    "Tom Okafor is 71. He lives in Leeds, has retired, and never had children.",
    "At 19, Yuki Tanaka studies physics in Osaka.",
    "Ana Souza drives a bus in Porto. She is 45 and has a daughter.",
    "Denver's oldest baker, Sam Reed, is 88, a father of five, and still at work.",
]


def answer_all(command: list[str]) -> tuple[list[int], int]:
    """The tokens of all the answers, and the passes that they took."""
    tokens: list[int] = []
    passes = 0
    for person in PEOPLE:
        words = [*command, "--json", "-t", "0", "-p", f"Describe this person as JSON. {person}"]
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=True
        )
        answer = json.loads(done.stdout)
        tokens += answer["tokens"]
        passes += answer["stats"]["passes"]
    return tokens, passes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        schema = Path(folder) / "schema.json"
        schema.write_text(json.dumps(SCHEMA))
        command = [*options.command, "--json-schema", str(schema)]
        runs = {
            "without": answer_all([*command, "--no-forced-tokens"]),
            "with": answer_all(command),
        }
    for name, (tokens, passes) in runs.items():
        print(f"{name}: {len(tokens)} tokens in {passes} passes, {len(tokens) / passes:.2f} a pass")
    if runs["with"][0] != runs["without"][0]:
        sys.exit("the answers differ")


if __name__ == "__main__":
    main()
