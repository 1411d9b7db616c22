"""Writes xgrammar_masks.json: XGrammar's masks over Qwen2's vocabulary, along paths of tokens.

    pip install xgrammar==0.2.9 gguf
    python make_fixture.py

A mask is stored as the checksum that driver.cpp computes. Under a schema, XGrammar lets a string
escape half of a surrogate pair, and the few tokens that do are taken out. Nothing else is changed.
Recursion goes through a rule other than the root, or XGrammar leaves out valid tokens such as }].
"""

import json
import random
import re
from pathlib import Path

import gguf
import numpy as np
import xgrammar

HERE = Path(__file__).parent
VOCABULARY = HERE.parents[2] / "shared/data/vocab/ggml-vocab-qwen2.gguf"
TURN_ENDS = ["<|endoftext|>", "<|im_end|>"]

JSON_GBNF = r"""
root ::= object
object ::= "{" ws (pair ("," ws pair)*)? "}"
pair ::= string ":" ws value
value ::= object | "[" ws (value ("," ws value)*)? "]" | string | "-"? [0-9]{1,9} | "true" | "null"
string ::= "\"" ([^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4}))* "\""
ws ::= [ \n]{0,4}
"""
SUMS_GBNF = """
root ::= root [-+] term | term
term ::= [0-9]+ | [a-z] [a-z_]* | "(" root ")"
"""


def record(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


PERSON = record(name={"type": "string"}, age={"type": "integer"}, alive={"type": "boolean"})
ORDER = record(
    state={"enum": ["open", "opened", "geöffnet", None]},
    count={"type": "integer", "minimum": -5, "maximum": 120},
    code={"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
    tags={"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 2},
)
TREE = record(
    value={"anyOf": [{"type": "string"}, {"type": "null"}]},
    children={"type": "array", "items": {"$ref": "#/$defs/tree"}},
)
CASES = [
    ({"gbnf": JSON_GBNF}, '{"a": [1, {"é漢": "x\\n\\u00e9 y 🙂"}, null],\n "b": {}}'),
    ({"gbnf": SUMS_GBNF}, "12+(total_sum-(3+x))-y"),
    ({"gbnf": r'root ::= ("- " [^\n]{3,12} "\n"){1,3}'}, "- première\n- 二つ目の項目\n"),
    ({"gbnf": 'root ::= [ぁ-ゟ一-鿿]+ ("。" | [😀-🙏]{2})'}, "これは鬱の文🙂😀"),
    ({"regex": r"[a-z]+(\.[a-z]+)*@[a-z]{2,10}\.(com|org)"}, "first.last@example.org"),
    ({"regex": r"(\d{1,3}\.){3}\d{1,3}|[A-Z][a-z]*( [A-Z][a-z]*)?"}, "Ada Lovelace"),
    ({"schema": PERSON | {"required": ["name"]}}, '{"name": "Zoë \\"Z\\"", "age": -41}'),
    (
        {"schema": ORDER | {"required": ["state", "tags"]}},
        '{"state": "geöffnet", "count": 117, "code": "AB-123", "tags": ["a b", "東京"]}',
    ),
    (
        {
            "schema": {
                "$ref": "#/$defs/tree",
                "$defs": {"tree": TREE | {"required": ["value", "children"]}},
            }
        },
        '{"value": "top", "children": [{"value": null, "children": []}]}',
    ),
]


def read_tokens():
    fields = gguf.GGUFReader(VOCABULARY).fields
    spellings = fields["tokenizer.ggml.tokens"].contents()
    kinds = fields["tokenizer.ggml.token_type"].contents()
    stops = [spellings.index(spelling) for spelling in TURN_ENDS]
    # To XGrammar, a token without text is special.
    texts = [text if kind == 1 else "" for text, kind in zip(spellings, kinds, strict=True)]
    return xgrammar.TokenizerInfo(texts, xgrammar.VocabType.BYTE_LEVEL, stop_token_ids=stops)


def compiled(compiler, case):
    if "gbnf" in case:
        return compiler.compile_grammar(case["gbnf"])
    if "regex" in case:
        return compiler.compile_regex(case["regex"])
    return compiler.compile_json_schema(case["schema"], any_whitespace=False)


def split(text, ids, choose):
    path = []
    while text:
        length = choose([n for n in range(1, len(text) + 1) if text[:n] in ids])
        path.append(ids[text[:length]])
        text = text[length:]
    return path


def drop_lone_surrogates(words, text, pieces):
    if text.endswith(b"\\"):
        for token, piece in enumerate(pieces):
            if re.match(rb"(?i)ud([c-f]|[89ab][0-9a-f]{2}[^\\])", piece):
                words[token // 32] &= ~np.uint32(1 << token % 32)


def checksum(words):
    total = 0
    for word in words.tolist():
        total = (((total << 5 | total >> 27) & 0xFFFFFFFF) ^ word) * 16777619 & 0xFFFFFFFF
    return total


def masks_along(grammar, pieces, path, is_schema):
    matcher = xgrammar.GrammarMatcher(grammar)
    mask = xgrammar.allocate_token_bitmask(1, len(pieces))
    for step, token in enumerate([*path, None]):
        matcher.fill_next_token_bitmask(mask)
        words = mask.numpy()[0].view(np.uint32)
        if is_schema:
            drop_lone_surrogates(words, b"".join(pieces[each] for each in path[:step]), pieces)
        yield checksum(words)
        assert token is None or matcher.accept_token(token)


def main():
    tokens = read_tokens()
    pieces = tokens.decoded_vocab
    ids = {piece: token for token, piece in enumerate(pieces) if piece}
    compiler = xgrammar.GrammarCompiler(tokens, max_threads=1)
    choose_any = random.Random(1).choice
    lines = []
    for case, text in CASES:
        grammar = compiled(compiler, case)
        paths = [split(text.encode(), ids, choose) for choose in (max, choose_any)]
        masks = [list(masks_along(grammar, pieces, path, "schema" in case)) for path in paths]
        given = case | {"spaced": True, "paths": paths}
        lines.append(json.dumps({"case": given, "masks": masks}, ensure_ascii=False))
    (HERE / "xgrammar_masks.json").write_text("[\n" + ",\n".join(lines) + "\n]\n", "utf-8")


if __name__ == "__main__":
    main()
