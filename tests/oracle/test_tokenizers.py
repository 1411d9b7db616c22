"""tokenizer.json gives the ids that the `tokenizers` package gives."""

import json
import random
import shutil
import subprocess

import pytest
import tokenizers
from programs import ROOT, command, run

MODELS = ["llama3", "qwen2", "llama2-biased", "mistral"]
RULES = ["normalized", "single_word", "lstrip", "rstrip"]
PARTS = [
    *(" ", " ", " ", "  ", "\n", "\t", "\u00a0", "\u3000", "\u0085", "\u200d", "▁", "_", ".", "7"),
    *("the", "other", "er", "in", "x", "é", "e\u0301", "\u0301", "\u212b", "歪", "Ⓐ", "½", "<"),
]


class Folder:
    def __init__(self, model, tmp_path):
        self.path = shutil.copytree(ROOT / "tests/oracle/fixtures" / model, tmp_path / model)
        self.settings = json.loads((self.path / "tokenizer.json").read_text())
        self.added = self.settings["added_tokens"]

    def add(self, content):
        """It takes its id in the vocabulary, or else a spare row of the embedding."""
        vocabulary = self.settings["model"]["vocab"]
        spare = max(len(vocabulary), *(token["id"] + 1 for token in self.added))
        token = {"id": vocabulary.get(content, spare), "content": content, "special": False}
        if token["id"] < 328:
            self.added.append(token | dict.fromkeys(RULES, False))

    def frame(self, *pieces):
        """None stands for the text."""
        ids = {token["content"]: token["id"] for token in self.added}
        single = [
            {"SpecialToken" if piece else "Sequence": {"id": piece or "A", "type_id": 0}}
            for piece in pieces
        ]
        self.settings["post_processor"] = {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {
                piece: {"id": piece, "ids": [ids[piece]], "tokens": [piece]}
                for piece in pieces
                if piece
            },
        }

    def tokenize(self, text, *flags):
        (self.path / "tokenizer.json").write_text(json.dumps(self.settings))
        words = command("tokenize", self.path, "--special", "-p", text, *flags)
        return run(words, stdin=subprocess.DEVNULL)

    def expect_same_ids(self, text, framed=False):
        reference = tokenizers.Tokenizer.from_str(json.dumps(self.settings)).compile()
        result = self.tokenize(text, *([] if framed else ["--no-bos"]))
        assert (result.returncode, result.stderr) == (0, "")
        expected = reference.encode(text, add_special_tokens=framed).ids
        assert json.loads(result.stdout) == expected, (text, self.added)

    def expect_same_ids_for_random_text(self, draw):
        parts = PARTS + 2 * [token["content"] for token in self.added]
        for length in (3, 400):
            self.expect_same_ids("".join(draw.choices(parts, k=length)))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("model", MODELS)
def test_each_rule_of_an_added_token_is_followed(model, rule, tmp_path):
    folder = Folder(model, tmp_path)
    folder.add("er")
    for token in folder.added:
        token[rule] = True
    folder.expect_same_ids_for_random_text(random.Random(1))


@pytest.mark.parametrize("model", MODELS)
def test_rules_in_any_mix_are_followed(model, tmp_path):
    folder = Folder(model, tmp_path)
    for content in ("er", "he", "in", "\u212b", "  ", "the other"):
        folder.add(content)
    draw = random.Random(2)
    for _ in range(12):
        for token in folder.added:
            token.update({rule: draw.random() < 0.4 for rule in RULES})
        folder.expect_same_ids_for_random_text(draw)


@pytest.mark.parametrize("normalizer", [None, {"type": "NFC"}])
@pytest.mark.parametrize("model", ["llama3", "qwen2"])
def test_text_is_composed_only_if_the_file_says_so(model, normalizer, tmp_path):
    folder = Folder(model, tmp_path)
    folder.settings["normalizer"] = normalizer
    folder.expect_same_ids("cafe\u0301 \u212b \u1100\u1161\u11a8 a" + "\u0301\u0323" * 400)


@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_metaspace_marks_the_text_after_a_normalized_token(scheme, tmp_path):
    folder = Folder("mistral", tmp_path)
    folder.settings["pre_tokenizer"]["prepend_scheme"] = scheme
    folder.added[2]["normalized"] = True
    folder.expect_same_ids("▁the</s>other</s> in<s>▁the<s>the")


@pytest.mark.parametrize("pieces", [("<s>", None, "</s>"), (None, "</s>"), (None, "<s>")])
@pytest.mark.parametrize("model", ["llama3", "mistral"])
def test_a_trailing_token_is_added_with_the_leading_one(model, pieces, tmp_path):
    folder = Folder(model, tmp_path)
    folder.frame(*pieces)
    for framed in (True, False):
        folder.expect_same_ids("the end", framed)


def test_a_frame_of_more_tokens_is_refused_by_name(tmp_path):
    folder = Folder("mistral", tmp_path)
    folder.frame("<s>", "</s>", None)
    result = folder.tokenize("the end")
    assert result.returncode == 2
    assert "post_processor.single" in result.stderr
