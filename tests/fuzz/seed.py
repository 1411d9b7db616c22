"""Usage: seed.py PARSER FOLDER. Writes a fuzzer's first inputs, and its words to FOLDER.dict."""

import json
import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("SPILLWAY_TEST_DATA", ROOT.parent / "shared/data"))
FIXTURES = ROOT / "tests/oracle/fixtures"


def literals(*patterns):
    """The short string literals of the sources, which are the words that a parser knows."""
    sources = (path.read_bytes() for pattern in patterns for path in ROOT.glob(pattern))
    found = (word for text in sources for word in re.findall(rb'"((?:[^"\\\n]|\\.)*)"', text))
    return {word for word in found if 0 < len(word) < 48 and b" " not in word}


def gguf():
    paths = [*FIXTURES.glob("*/*.gguf"), *ROOT.glob("tests/oracle/converted/*.gguf")]
    paths += ROOT.glob("tests/model/fixtures/*.gguf")
    return [path.read_bytes()[:16384] for path in paths], literals("core/model/**/*.cpp")


def safetensors():
    seeds = []
    for path in FIXTURES.glob("*/*"):
        if path.suffix != ".gguf" and path.name != "expected.json":
            seed = f"{path.relative_to(FIXTURES)}\n".encode() + path.read_bytes()
            seeds.append(seed[:4096] if path.suffix == ".safetensors" else seed)
    keys = {b'"%s"' % word for word in literals("core/model/safetensors/*.cpp")}
    return seeds, keys | {b"null", b"true", b"[]", b"{}", b"-1", b"1e99", b"4294967296"}


def tokenizer():
    text = "\f the  THE's 1234\r\n\n<s><think>e\u0301 \u1100\u1161 歪😀 <b><|im_end|>"
    specials = "2<unk>\tu\t3<s>\tb\t3</s>\te\t4<think>\t4  \t4<b>\t1<|im_end|>\t5<pad>\t"
    pieces = "1t\t1h\t1e\t1th\t1the\tmt h\tmth e\t1_\t1_the\t1__\tm_ the\tm_ _\t1\n\n\t"
    names = literals("core/text/word_splitter.cpp")
    heads = ["", "x\ty\tz\t", "C\tx\t"] + [f"B\tp{name.decode()}\t" for name in names]
    seeds = [
        head + base + specials + pieces.replace("_", "Ġ" if "B" in head[:1] else "▁") + text
        for head in heads
        for base in ("", "bytes\t")
    ]
    characters = "▁Ġ\u0301\u0323\u00a0\u180e\u11a8歪😀ǅ"
    words = names | literals("core/text/token_roles.cpp") | {c.encode() for c in characters}
    return [seed.encode() for seed in seeds], words | {b"\t6<0x0A>", b"\tm", b"\t1", b"\t4"}


def template():
    snippets = (ROOT / "tests/text/snippets.txt").read_text().splitlines()
    seeds = [snippet.replace("¶", "\n").encode() for snippet in snippets]
    seeds += [path.read_bytes() for path in DATA.glob("templates/*.jinja")]
    cases = json.loads((ROOT / "tests/text/conversations.json").read_text())
    for marker in ("<|channel|>", "<|turn>", "[TOOL_CALLS]", "<arg_key>", "<|start_header_id|>"):
        for messages in cases["conversations"].values():
            request = {"messages": messages, "tools": cases["tools"][1:], "variables": {"v": 1}}
            source = marker + "{{ messages | tojson }}{{ tools }}{{ v }}"
            seeds.append(f"{source}\f{json.dumps(request)}".encode())
    tags = {b"{{ ", b" }}", b"{% ", b" %}", b" | ", b"messages", b"9223372036854775807", b"1e308"}
    return seeds, tags | literals("core/text/jinja/*.cpp", "core/text/messages.cpp")


def reply():
    arguments = '{"a": "x\\n", "b": 1, "c": [{}]}'
    described = f'{{"name": "f", "arguments": {arguments}}}'
    invoke = '<^invoke name="f">\n<^parameter name="a">x</^parameter>\n</^invoke>\n'
    dsml = "<^tool_calls>\n" + invoke.replace('"a"', '"a" string="true"') + "</^tool_calls>"
    m3 = '^<tool_call>^<invoke name="f">^<a>x^</a>^<c>^<item>1^</item>^</c>^</invoke>^</tool_call>'
    answers = [
        ("<tool_call>", f"<think>Hm.</think><tool_call>{described}</tool_call>"),
        (
            "<tool_call>",
            (
                "<tool_call>\n<function=f>\n<parameter=a>\nx\n</parameter>\n"
                "<parameter=b>\n1\n</parameter>\n</function>\n</tool_call>"
            ),
        ),
        ("<arg_key>", "<tool_call>f<arg_key>a</arg_key><arg_value>x</arg_value></tool_call>"),
        ("<|turn>", '<|tool_call>call:f{a:<|"|>x<|"|>,c:[1,{d:true}]}<tool_call|>'),
        ("[TOOL_CALLS]", f"[TOOL_CALLS]f[ARGS]{arguments}[TOOL_CALLS][{described}]"),
        ("<|start_header_id|>", f"{described}; {described}"),
        ("<|channel|>", f" to=functions.f<|channel|>commentary<|message|>{arguments}"),
        (
            "<minimax:tool_call>",
            f"<minimax:tool_call>{invoke * 2}</minimax:tool_call>".replace("^", ""),
        ),
        ("<mm:think>", m3.replace("^", "]<]minimax[>[")),
        ("｜DSML｜", dsml.replace("^", "｜DSML｜")),
        (
            "<|tool_calls_section_begin|>",
            (
                "<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0"
                f"<|tool_call_argument_begin|>{arguments}<|tool_call_end|><|tool_calls_section_end|>"
            ),
        ),
    ]
    seeds = [f"{template}\n\n{answer}".encode() for template, answer in answers]
    return seeds, {tag for seed in seeds for tag in re.findall(rb"<[^<>]+>|\[[A-Z_]+\]", seed)}


def extent_map():
    sample = (ROOT / "tests/storage/version1.map").read_bytes()
    other_parity = sample.replace(b"\6" + bytes(7) + b"SAMPLE", b"\5" + bytes(7) + b"SAMPL")
    numbers = (0, 1, 4096, 4097, 2**60, 2**64 - 4096, 2**64 - 1)
    return [sample, sample[:-8], other_parity[:-8]], {n.to_bytes(8, "little") for n in numbers}


def profile():
    sample = json.loads((ROOT / "tests/skip/version1.json").read_text()) | {"fingerprint": "f"}
    keys = {b'"%s"' % word for word in literals("plugins/skip-policy/profile.cpp")}
    return [json.dumps(sample).encode()], keys | {b"null", b"[]", b"{}", b"-1", b"1e308"}


def quoted_literals(*patterns):
    values = {b"null", b"true", b"[]", b"{}", b"-1", b"1e308", b"18446744073709551615"}
    return values | {b'"%s"' % word for word in literals(*patterns)}


SCHEMA = {
    "type": "object",
    "properties": {
        "a": {"type": "array", "items": {"$ref": "#/$defs/n"}, "minItems": 1, "maxItems": 2},
        "b": {"anyOf": [{"enum": [1, "x", None]}, {"type": "string", "pattern": "^a+b?$"}]},
    },
    "required": ["a"],
    "additionalProperties": False,
    "$defs": {"n": {"type": "number", "minimum": -1.5, "exclusiveMaximum": 20}},
}


def grammar():
    schemas = [
        SCHEMA,
        {"type": "string", "format": "date-time"},
        {"allOf": [{"type": "integer", "multipleOf": 3}, {"maximum": 100}]},
        {"oneOf": [{"const": {"k": [1]}}, {"type": "string", "maxLength": 3}]},
    ]
    seeds = [letter + json.dumps(schema) for letter in "st" for schema in schemas]
    seeds += [r"r(?:[a-c]\d{1,3}|\w+?\.)*[^\s\u00e9]$", r"r^(?<n>a|é)\x41{2,}"]
    seeds.append('groot ::= (item | <think> !<s>){1,3} "\\n" # c\nitem ::= [^a-z\\x41]* . item?')
    words = {b"::=", b"(?:", b"(?=", b"{2,9}", b"[^", b"\\p{L}", b"\\u", b"<[1]>", b"root"}
    return [seed.encode() for seed in seeds], words | quoted_literals("core/grammar/*.cpp")


def page():
    sample = (ROOT / "tests/state/page-format1.page").read_bytes()
    return [sample], {n.to_bytes(4, "little") for n in (0, 1, 2, 3, 16, 17, 64, 65, 2**32 - 1)}


def routing():
    lines = b'{"tok": 0, "layers": [[1, 2], [3]]}\n{"version": 1, "layers": [[63, 0], [7]]}\r\n'
    return [lines], quoted_literals("core/engine/routing_trace.cpp") | {b"1023", b"1024"}


def api():
    text = [{"type": "text", "text": "Hi"}]
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    chat = {
        "messages": [
            {"role": "user", "content": text},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": "rain"},
        ],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
        "stop": ["end"],
        "logit_bias": {"5": 1},
        "n": 2,
    }
    use = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
    messages = {
        "system": text,
        "messages": [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, use]},
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "c", "content": text}],
            },
        ],
        "tools": [{"name": "f", "input_schema": SCHEMA}],
        "tool_choice": {"type": "auto"},
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "max_tokens": 9,
    }
    responses = {
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
            {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "rain"},
        ],
        "tools": [
            {"type": "function", "name": "f", "parameters": {}},
            {"type": "custom", "name": "g"},
        ],
        "reasoning": {"effort": "low", "summary": "auto"},
        "text": {"format": {"type": "text"}},
    }
    bodies = {
        "chat/completions": chat,
        "completions": {"prompt": [[1, 5], [7]], "max_tokens": 3, "echo": True, "top_p": 0.5},
        "messages": messages,
        "responses": responses,
    }
    reply = '<think>Hm.</th\vink>So.<tool_call>{"name": "f", "argu\vments": {"a": [1]}}</tool_call>'
    seeds = [
        f"/v1/{path}\n{json.dumps(body | {'stream': stream})}\f{reply}".encode()
        for path, body in bodies.items()
        for stream in (False, True)
    ]
    sources = (f"apps/{folder}/*.cpp" for folder in ("openai", "anthropic", "responses"))
    return seeds, quoted_literals(*sources) | {b"<tool_call>", b"</tool_call>", b"</think>", b"\v"}


def ollama():
    layers = [
        {
            "mediaType": f"application/vnd.ollama.image.{kind}",
            "digest": "sha256:" + "a" * 64,
            "size": 9,
        }
        for kind in ("model", "params")
    ]
    words = literals("core/hub/ollama.cpp") | quoted_literals("core/hub/ollama.cpp")
    return [json.dumps({"layers": layers}).encode()], words


PARSERS = {
    "gguf": gguf,
    "safetensors": safetensors,
    "tokenizer": tokenizer,
    "template": template,
    "reply": reply,
    "map": extent_map,
    "profile": profile,
    "grammar": grammar,
    "page": page,
    "routing": routing,
    "api": api,
    "ollama": ollama,
}

if __name__ == "__main__":
    seeds, words = PARSERS[sys.argv[1]]()
    folder = Path(sys.argv[2])
    folder.mkdir(exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
    lines = ('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in sorted(words))
    folder.with_suffix(".dict").write_text("".join(lines))
