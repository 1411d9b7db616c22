"""The sampling settings and the suppressed tokens of a model's file."""

import json

import pytest
from edited_model import with_metadata, with_sampling
from programs import STORY_PROMPT, STORY_TEMPLATE, command, greedy_story, run, story_model

COMMA = 432  # what llama.cpp takes first after STORY_PROMPT


def text_from(name, model, folder, *flags):
    words = command(name, model, *STORY_TEMPLATE, "-n", 40, "--seed", 1, *flags)
    if name != "batch":
        return run([*words, "-p", STORY_PROMPT]).stdout.removesuffix("\n")
    line = json.dumps({"prompt": STORY_PROMPT})
    run([*words, "-f", "-", "-o", folder / "out"], input=line)
    answer = json.loads((folder / "out").read_text())
    (folder / "out").unlink()
    return answer["text"]


@pytest.mark.parametrize("name", ["run", "chat", "batch"])
def test_the_models_settings_are_the_defaults_and_flags_override_them(name, tmp_path):
    model = with_sampling(story_model(), tmp_path / "model.gguf", temp=0.0)
    greedy = text_from(name, model, tmp_path)
    assert len(greedy) > 80 and greedy_story().startswith(greedy)
    sampled = text_from(name, model, tmp_path, "-t", 0.7)
    assert greedy != sampled == text_from(name, story_model(), tmp_path)


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"top_k": 2}, ["--top-k", 2]),
        ({"top_k": -1}, ["--top-k", 0]),
        ({"top_p": 0.25}, ["--top-p", 0.25]),
        ({"min_p": 0.5}, ["--min-p", 0.5]),
        ({"penalty_repeat": 2.0}, ["--repeat-penalty", 2]),
    ],
    ids=str,
)
def test_each_key_means_what_its_flag_does(settings, flag, tmp_path):
    model = with_sampling(story_model(), tmp_path / "model.gguf", temp=4, **settings)
    expected = text_from("run", story_model(), tmp_path, "-t", 4, *flag)
    assert text_from("run", model, tmp_path) == expected
    assert expected != text_from("run", story_model(), tmp_path, "-t", 4)


@pytest.mark.parametrize("name", ["run", "chat", "batch"])
@pytest.mark.parametrize("drafted", [False, True], ids=["plain", "drafted"])
def test_a_suppressed_token_is_never_sampled(name, drafted, tmp_path):
    suppress = {"tokenizer.ggml.suppress_tokens": [COMMA, 258_883]}
    model = with_metadata(story_model(), tmp_path / "model.gguf", suppress)
    draft = ["--draft-model", story_model()] if drafted else []
    text = text_from(name, model, tmp_path, "-t", 0, *draft)
    assert greedy_story().startswith(",")
    assert len(text) > 80 and "," not in text
