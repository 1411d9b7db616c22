"""Renders templates with Jinja2, set up as transformers sets it up for chat templates.

Usage: jinja2_oracle.py CASES RESULTS

CASES is JSON: {"now": seconds, "cases": [{"source": ..., "variables": {...}}]}.
RESULTS gets a list with the text of each case, or null where Jinja2 raises an error.
"""

import json
import sys
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedEnvironment


class GenerationTag(Extension):
    """Marks the assistant's text for training, and leaves it as it is."""

    tags = {"generation"}  # noqa: RUF012 (Jinja2 declares it so)

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def tojson(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


@cache
def compiled(source: str, now: int) -> Template:
    # llama.cpp's templates for Kimi keep a queue, which transformers would not allow.
    sandbox = SandboxedEnvironment if ".pop(" in source else ImmutableSandboxedEnvironment
    environment = sandbox(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", GenerationTag]
    )
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = datetime.fromtimestamp(now).strftime
    return environment.from_string(source)


def render(source: str, variables: dict[str, object], now: int) -> str | None:
    try:
        return compiled(source, now).render(variables)
    except (TemplateError, SyntaxError, TypeError, ValueError, ArithmeticError, IndexError):
        return None


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_bytes())
    results = [render(case["source"], case["variables"], job["now"]) for case in job["cases"]]
    Path(sys.argv[2]).write_text(json.dumps(results))


if __name__ == "__main__":
    main()
