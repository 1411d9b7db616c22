"""Grammars of JSON Schemas, judged by the jsonschema package."""

import itertools
import json
import re

import pytest
from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator, FormatChecker
from random_schemas import CONSTANTS, FORMATS, Generator

CHECKER = FormatChecker(["date", "email", "ipv4", "ipv6", "uuid"])
LAYOUTS = [{}, {"separators": (",", ":")}, {"indent": 2}, {"indent": "\t"}]


def written(value, **layout):
    return json.dumps(value, ensure_ascii=False, **layout)


def assert_judges_alike(drive, schema, values, draft=Draft202012Validator):
    validator = draft(schema, format_checker=CHECKER)
    result = drive(schema=schema, texts=[written(value) for value in values], walks=10)
    assert "refusal" not in result
    verdicts = zip(values, result["accepted"], strict=True)
    assert [value for value, ours in verdicts if ours != validator.is_valid(value)] == []
    assert result["walks"]
    for text in result["walks"]:
        validator.validate(json.loads(text))


@pytest.mark.parametrize("seed", range(240))
def test_walks_are_valid_and_valid_documents_are_accepted(drive, seed):
    schema, sample = Generator(seed).document_schema()
    validator = Draft202012Validator(schema, format_checker=CHECKER)
    documents = [sample() for _ in LAYOUTS]
    for document in documents:
        validator.validate(document)
    texts = [written(each, **layout) for each, layout in zip(documents, LAYOUTS, strict=True)]

    result = drive(schema=schema, texts=texts, walks=6)

    assert result.get("accepted") == [True] * len(texts), (result, schema, texts)
    # Chance is slow to finish a string that must hold "abc", and the driver gives up on a walk.
    walks = result["walks"] or drive(schema=schema, walks=100)["walks"]
    assert walks
    for text in walks:
        validator.validate(json.loads(text))


BOUNDS = [-100, -10.5, -1, -0.25, 0, 0.001, 0.3, 1, 9, 10, 99.99, 100, 2**53 + 1, 2**63 - 1]


@pytest.mark.parametrize("kind", ["integer", "number"])
@pytest.mark.parametrize("keyword", ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"])
def test_a_bound_is_exact(drive, kind, keyword):
    values = [int(bound) + step for bound in BOUNDS for step in (-1, 0, 1)]
    near = [bound + step for bound in BOUNDS[:-2] for step in (-1e-3, 0, 1e-3)]
    values += [value for value in near if kind == "number" or value != int(value)]
    for bound in BOUNDS:
        assert_judges_alike(drive, {"type": kind, keyword: bound}, values)


def test_a_number_that_rounds_to_an_exclusive_bound_is_rejected(drive):
    texts = ["0.9999999999999999", "0.99999999999999999", "1.0", "1e400"]
    assert [float(text) < 1 for text in texts] == [True, False, False, False]
    result = drive(schema={"type": "number", "exclusiveMaximum": 1}, texts=texts)
    assert result["accepted"] == [True, False, False, False]


def test_dates_follow_the_calendar(drive):
    days = itertools.product([0, 1900, 2000, 2023, 2024], range(14), [0, 1, 28, 29, 30, 31, 32])
    dates = [f"{year:04}-{month:02}-{day:02}" for year, month, day in days]
    assert_judges_alike(drive, {"type": "string", "format": "date"}, dates)


@pytest.mark.parametrize("name", ["ipv4", "ipv6", "uuid", "email"])
def test_a_format_takes_only_its_own(drive, name):
    texts = [*itertools.chain(*FORMATS.values()), "256.0.0.1", "1::2::3", ""]
    assert_judges_alike(drive, {"type": "string", "format": name}, texts)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("duration", "P1Y2M3DT4H5M6S", "PT"),
        ("hostname", "a-1.example.org", "-a.org"),
        ("hostname", "a" * 63, "a" * 64),
        ("uri-reference", "../a?b#c", "a b"),
        ("uri", "file:///a/b", "/a/b"),
        ("json-pointer", "/a~1b/0", "/a~2"),
        ("date-time", "2024-01-01T00:00:00Z", "2024-01-01T24:00:00Z"),
    ],
)
def test_other_formats(drive, name, good, bad):
    result = drive(schema={"format": name}, texts=[written(good), written(bad)])
    assert result["accepted"] == [True, False]


NUMBER_A = {"a": {"type": "number"}}
OBJECTS = [{}, {"a": 1}, {"a": "x"}, {"b": 1}, {"a": 1, "b": 2}, {"a": 1, "b": 2, "c": "x"}]
VALUES = [*CONSTANTS, *OBJECTS, 1, 6, 12, "ab", "abc", [], [1], [1, 2], [1, "x", "y"], ["x"]]


@pytest.mark.parametrize(
    "schema",
    [
        True,
        {"description": "anything", "x-vendor": 1, "format": "int32", "uniqueItems": False},
        {"type": "string", "enum": ["red", "ab", "abc", 1], "maxLength": 2},
        {"allOf": [{"enum": [1, 6, 12, "ab"]}, {"enum": [6.0, 12, 7]}, {"maximum": 6}]},
        {"type": "integer", "allOf": [{"multipleOf": 2}, {"multipleOf": 3}]},
        {"type": "string", "allOf": [{"pattern": "^a"}, {"pattern": "c$"}]},
        {"anyOf": [{"not": {}}, {"type": "string", "minLength": 3}]},
        {"oneOf": [{"type": "string"}, {"type": "array"}, {"const": 1}]},
        {"type": "integer", "oneOf": [{"maximum": 1}, {"exclusiveMinimum": 6}]},
        {"type": "string", "oneOf": [{"pattern": "^a"}, {"pattern": "^r"}]},
        {"type": "array", "prefixItems": [{"type": "integer"}], "items": {"type": "string"}},
        {"type": "array", "prefixItems": [{}, {}, {}], "minItems": 1, "maxItems": 2},
        {"type": "array", "maxItems": 0},
        {"type": "array", "items": {"$ref": "#"}},
        {"type": "object", "required": ["b"], "maxProperties": 1},
        {"type": "object", "properties": {"a": False}, "additionalProperties": True},
        {"type": "object", "properties": NUMBER_A, "additionalProperties": {"type": "string"}},
        {"type": "object", "propertyNames": {"enum": ["a", "c"]}, "minProperties": 1},
        {"enum": OBJECTS, "properties": NUMBER_A, "required": ["a"]},
        {"$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": {"type": "null"}}},
        {"type": "string", "maxLength": 2**31 - 1},
    ],
    ids=json.dumps,
)
def test_keywords_combine_as_specified(drive, schema):
    assert_judges_alike(drive, schema, VALUES)


def test_older_drafts_are_read(drive):
    pair = {"type": "array", "items": [{"type": "integer"}], "additionalItems": {"type": "string"}}
    assert_judges_alike(drive, pair, VALUES, Draft7Validator)
    positive = {"type": "integer", "minimum": 0, "exclusiveMinimum": True}
    assert_judges_alike(drive, positive, VALUES, Draft4Validator)


def test_long_strings_are_counted_exactly(drive):
    schema = {"type": "string", "minLength": 1100, "maxLength": 2700}
    lengths = [1099, 1100, 1356, 2635, 2636, 2700, 2701]
    result = drive(schema=schema, texts=[written("a" * length) for length in lengths])
    assert result["accepted"] == [1100 <= length <= 2700 for length in lengths]


def test_an_escape_is_one_character_and_never_half_of_one(drive):
    texts = [r'"\ud83d\ude42"', r'"\u00E9"', r'"\/"', r'"\ud83d"', r'"\ude42"', r'"\n\n"']
    result = drive(schema={"type": "string", "maxLength": 1}, texts=texts)
    assert result["accepted"] == [True] * 3 + [False] * 3


def test_a_listed_key_cannot_come_back_as_an_additional_one(drive):
    schema = {"properties": {"é": {"type": "integer"}}, "additionalProperties": True}
    texts = ['{"é": 1, "e": ""}', '{"é": 1, "é": ""}', r'{"é": 1, "\u00e9": ""}']
    assert drive(schema=schema, texts=texts)["accepted"] == [True, False, False]


def test_keys_come_in_the_order_of_the_schema_and_none_is_invented(drive):
    texts = ['{"b": 1, "a": 2}', '{"a": 2, "b": 1}', '{"b": 1, "c": 2}', "1"]
    result = drive(schema={"properties": {"b": {}, "a": {}}}, texts=texts)
    assert result["accepted"] == [True, False, False, False]


def test_white_space_is_bounded(drive):
    texts = ["[\n" + " " * 64 + "1]", "[\n" + " " * 65 + "1]", "[\n\n1]", "[  1]", " []", "[] "]
    assert drive(schema={"type": "array"}, texts=texts)["accepted"] == [True] + [False] * 5


@pytest.mark.parametrize(
    ("schema", "texts"),
    [
        (  # pydantic's Decimal
            {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"},
            ["1.5", "-.5", "", "+.", "1.2.3"],
        ),
        (  # zod's e-mail address
            {
                "type": "string",
                "format": "email",
                "pattern": r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]"
                r"@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",
            },
            ["a.b@example.org", ".a@example.org", "a..b@example.org"],
        ),
        (  # pydantic's HttpUrl
            {"type": "string", "format": "uri", "minLength": 1, "maxLength": 2083},
            ["https://example.org/", "", "https://example.org/" + "a" * 2064],
        ),
    ],
)
def test_what_client_libraries_send(drive, schema, texts):
    assert_judges_alike(drive, schema, texts)


def doubling(keyword, levels):
    def level(index):
        return {keyword: [{"$ref": f"#/$defs/{index + 1}"}] * 2}

    return {"$ref": "#/$defs/0", "$defs": {i: level(i) for i in range(levels)} | {levels: {}}}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"items": {"uniqueItems": True}}, '"uniqueItems" cannot be enforced'),
        ({"not": {"type": "null"}}, '"not" cannot be enforced'),
        ({"if": {}, "then": {}}, '"if" cannot be enforced'),
        ({"contains": {}}, '"contains" cannot be enforced'),
        ({"patternProperties": {"a": {}}}, '"patternProperties" cannot be enforced'),
        ({"dependentRequired": {"a": ["b"]}}, '"dependentRequired" cannot be enforced'),
        ({"unevaluatedProperties": False}, '"unevaluatedProperties" cannot be enforced'),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, '"oneOf" cannot be enforced'),
        ({"multipleOf": 0.01}, '"multipleOf"'),
        ({"minProperties": 2}, '"minProperties" cannot be enforced'),
        ({"format": "regex"}, '"format"'),
        ({"pattern": r"(a)\1"}, r"\1 cannot be enforced"),
        ({"pattern": r"\p{L}"}, r"\p cannot be enforced"),
        ({"pattern": "a(?=b)"}, "lookahead"),
        ({"$ref": "other.json"}, "must point into the schema"),
        ({"$ref": "#/$defs/absent"}, "points to nothing"),
        ({"$ref": "#"}, "circle"),
        ({"type": "text"}, '"type" cannot be "text"'),
        ({"minLength": -1}, '"minLength" cannot be -1'),
        ({"required": True}, '"required" cannot be true'),
        ({"properties": {"a": 1}}, "a schema must be an object"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "no text can match"),
        ({"type": "array", "minItems": 2, "maxItems": 1}, "no text can match"),
        ({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "no text can match"),
        ({"pattern": "a.{40}$"}, "past the limit"),
        ({"maxProperties": 10**9}, "past the limit"),
        (doubling("anyOf", 30), "past the limit"),
        (doubling("allOf", 30), "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(drive, schema, words):
    assert words in drive(schema=schema)["refusal"]


@pytest.mark.parametrize(
    "pattern",
    [
        "a*b?|c+",
        "(a|ab)(c|bcd)?",
        "(?:a?){2,3}b{2}",
        r"[^a\d]{,2}",
        r"^a$|^(?P<n>b.)+?$",
        r"(?=.*a)(?!b)\w+",
        r"[\-é]\x61\u0062?",
        "(a*)*1",
        "a{b",
    ],
)
def test_a_regular_expression_matches_what_it_does_in_python(drive, pattern):
    texts = ["".join(each) for n in range(5) for each in itertools.product("abc1é{", repeat=n)]
    result = drive(regex=pattern, texts=texts, walks=10)
    assert result["accepted"] == [bool(re.fullmatch(pattern, text, re.ASCII)) for text in texts]
    assert all(re.fullmatch(pattern, text, re.ASCII) for text in result["walks"])
