"""Tokens in and out, their counts and times, and the logprobs of a prompt."""

import json

import pytest
from programs import STORY_PROMPT, command, run, story_model
from scripted_model import write_scripted_model
from serving import Server
from weather import post


def test_tokenize_takes_the_fields_of_both_other_servers(stories):
    ids = json.loads(run(command("tokenize", story_model(), "-p", STORY_PROMPT)).stdout)
    assert post(stories, "/tokenize", {"prompt": STORY_PROMPT})[1] == {
        "tokens": ids,
        "count": len(ids),
        "max_model_len": 4096,
    }
    for body, tokens in (
        ({"prompt": STORY_PROMPT, "add_special_tokens": False}, ids[1:]),
        ({"content": STORY_PROMPT}, ids[1:]),
        ({"content": STORY_PROMPT, "add_special": True}, ids),
    ):
        assert post(stories, "/tokenize", body)[1]["tokens"] == tokens
    text = "<s> " + STORY_PROMPT
    assert post(stories, "/detokenize", {"tokens": ids})[1] == {"content": text, "prompt": text}


def test_tokenize_gives_pieces_and_takes_a_chat(stories):
    asked = {"content": "Once \N{SNOWMAN}", "with_pieces": True, "return_token_strs": True}
    answer = post(stories, "/tokenize", asked)[1]
    pieces = [token["piece"] for token in answer["tokens"]]
    assert pieces == [" Once", " ", [0xE2], [0x98], [0x83]]
    assert answer["token_strs"] == ["\u2581Once", "\u2581", "<0xE2>", "<0x98>", "<0x83>"]
    chat = {"messages": [{"role": "user", "content": STORY_PROMPT}]}
    usage = post(stories, "/v1/chat/completions", chat | {"max_tokens": 1})[1]["usage"]
    assert post(stories, "/tokenize", chat)[1]["count"] == usage["prompt_tokens"]


def test_tokenize_switches_thinking_as_a_chat_does(tmp_path):
    source = "{{ messages[0].content }}{{ enable_thinking | default('unset') }}"
    with Server(write_scripted_model(tmp_path / "model.gguf", source, ["Yes."])) as server:
        for fields, switch in [
            ({}, "unset"),
            ({"reasoning_effort": "none"}, "False"),
            ({"reasoning_effort": "high"}, "True"),
            ({"reasoning_effort": "high", "enable_thinking": False}, "False"),
            ({"enable_thinking": False, "chat_template_kwargs": {"enable_thinking": True}}, "True"),
        ]:
            chat = {"messages": [{"role": "user", "content": "Hi"}], **fields}
            tokens = post(server, "/tokenize", chat)[1]["tokens"]
            text = post(server, "/detokenize", {"tokens": tokens})[1]["content"]
            assert text.endswith("Hi" + switch)
            usage = post(server, "/v1/chat/completions", chat | {"max_tokens": 1})[1]["usage"]
            assert len(tokens) == usage["prompt_tokens"]


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/tokenize", {}, "prompt must be"),
        ("/tokenize", {"content": "x" * (1 << 20) + "x"}, "up to 1"),
        ("/tokenize", {"content": "a " * 70_000, "with_pieces": True}, "at most 65536"),
        ("/detokenize", {"tokens": [512]}, "below 512"),
        ("/detokenize", {"tokens": [-1]}, "below 512"),
        ("/detokenize", {"tokens": [403] * 300_000}, "more text than"),
    ],
    ids=range(6),
)
def test_bad_input_is_refused(stories, path, body, cause):
    status, answer = post(stories, path, body)
    assert status == 400
    assert cause in answer["error"]["message"]


def test_timings_come_with_a_reply_and_at_the_end_of_a_stream(stories):
    fields = {"max_tokens": 5, "extra_body": {"cache_salt": "timings"}}
    whole = stories.complete(STORY_PROMPT, **fields)
    *chunks, last = stories.complete(STORY_PROMPT, stream=True, **fields)
    assert not any(hasattr(chunk, "timings") for chunk in chunks)
    tokens = whole.usage.prompt_tokens
    for timings, cached in ((whole.timings, 0), (last.timings, tokens - 1)):
        assert (timings["cache_n"], timings["prompt_n"]) == (cached, tokens - cached)
        assert timings["predicted_n"] == 5
        speed = 1000 * timings["prompt_n"] / timings["prompt_ms"]
        assert timings["prompt_per_second"] == pytest.approx(speed)
    messages = [{"role": "user", "content": "Hi"}]
    for path, body in (
        ("/v1/messages", {"messages": messages, "max_tokens": 2}),
        ("/v1/responses", {"input": messages, "max_output_tokens": 2}),
    ):
        assert post(stories, path, body | {"temperature": 0})[1]["timings"]["predicted_n"] == 2


def test_echo_gives_a_prompts_tokens_the_logprobs_that_they_had_when_generated(stories):
    written = stories.complete(STORY_PROMPT, max_tokens=6, logprobs=2).choices[0]
    text = STORY_PROMPT + written.text
    fields = {"echo": True, "logprobs": 2, "max_tokens": 0}
    scored = stories.complete(text, **fields).choices[0]
    listed = scored.logprobs
    assert (scored.text, listed.tokens[:3]) == (text, ["<s>", " Once", " upon"])
    assert (listed.token_logprobs[0], listed.top_logprobs[0]) == (None, None)
    assert listed.text_offset[:3] == [0, 0, len("Once")]
    for name in ("tokens", "token_logprobs", "top_logprobs", "text_offset"):
        assert getattr(listed, name)[-6:] == getattr(written.logprobs, name)
    assert next(stories.complete(text, stream=True, **fields)).choices[0].logprobs == listed


def test_lm_eval_can_cut_off_one_last_token_even_if_it_ends_the_turn(stories):
    prompts = [[1, 403, 407], [1, 403]]
    for bias in ({}, {"2": 100}):
        fields = {"echo": True, "logprobs": 1, "max_tokens": 1, "logit_bias": bias}
        choices = stories.complete(prompts, **fields).choices
        assert [len(choice.logprobs.token_logprobs) for choice in choices] == [4, 3]
