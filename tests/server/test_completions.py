"""Answers, as the official client sees them."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from programs import SANITIZED, STORY_PROMPT, STORY_TEMPLATE, data_file, greedy_story, story_model
from scripted_model import with_controls, write_scripted_model
from serving import Server


def streamed_text(chunks):
    return "".join(chunk.choices[0].text for chunk in chunks)


def test_a_completion_is_the_reference_story(stories):
    answer = stories.complete(STORY_PROMPT, max_tokens=300)
    assert answer.choices[0].text.startswith(greedy_story())
    assert answer.choices[0].finish_reason == "length"
    usage = answer.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (5, 300, 305)
    assert (
        streamed_text(stories.complete(STORY_PROMPT, max_tokens=300, stream=True))
        == answer.choices[0].text
    )


def test_a_chat_is_the_reference_story(stories):
    answer = stories.chat(STORY_PROMPT, max_tokens=300)
    assert answer.object == "chat.completion"
    assert answer.choices[0].message.role == "assistant"
    assert answer.choices[0].message.content.startswith(greedy_story())


def test_a_streamed_chat_has_a_role_then_text_then_a_reason_then_usage(stories):
    first, *middle, reason, usage = stories.chat(
        STORY_PROMPT, max_tokens=300, stream=True, stream_options={"include_usage": True}
    )
    assert first.choices[0].delta.role == "assistant"
    assert "".join(chunk.choices[0].delta.content for chunk in middle).startswith(greedy_story())
    assert {(chunk.id, chunk.choices[0].finish_reason) for chunk in middle} == {(first.id, None)}
    assert reason.choices[0].finish_reason == "length"
    assert (usage.choices, usage.usage.completion_tokens) == ([], 300)


def test_fields_that_the_api_sends_as_null_are_present(stories):
    body = {"messages": [{"role": "user", "content": STORY_PROMPT}], "max_tokens": 2}
    (choice,) = json.loads(stories.fetch("POST", "/v1/chat/completions", body).text)["choices"]
    assert (choice["message"]["refusal"], choice["logprobs"]) == (None, None)
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    events = stories.fetch("POST", "/v1/chat/completions", body).text.split("data: ")[1:-1]
    *others, last = (json.loads(event)["usage"] for event in events)
    assert (set(others), last["completion_tokens"]) == ({None}, 2)


def test_a_completion_may_ask_for_no_tokens(stories):
    answer = stories.complete(STORY_PROMPT, max_tokens=0, echo=True)
    assert (answer.choices[0].text, answer.choices[0].finish_reason) == (STORY_PROMPT, "length")
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (5, 0)


def test_max_completion_tokens_is_max_tokens(stories):
    newer = stories.chat(STORY_PROMPT, max_completion_tokens=7)
    assert newer.usage.completion_tokens == 7
    assert newer.choices == stories.chat(STORY_PROMPT, max_tokens=7).choices


def test_no_part_of_a_stop_string_that_spans_tokens_is_sent(stories):
    stop = " girl named Li"
    before = greedy_story().split(stop)[0]
    whole = stories.complete(STORY_PROMPT, stop=stop).choices[0]
    assert (whole.text, whole.finish_reason) == (before, "stop")
    chunks = list(stories.complete(STORY_PROMPT, stop=["never", stop], stream=True, logprobs=0))
    assert streamed_text(chunks) == before
    lists = [chunk.choices[0].logprobs for chunk in chunks]
    assert "".join(token for each in lists if each for token in each.tokens) == before

    chat = stories.chat(STORY_PROMPT, stop=stop, logprobs=True).choices[0]
    assert (chat.message.content, chat.finish_reason) == (before, "stop")
    assert "".join(entry.token for entry in chat.logprobs.content) == before


def test_a_seed_repeats_a_sample_and_choices_differ(stories):
    def samples(**parameters):
        answer = stories.complete(STORY_PROMPT, temperature=1.5, max_tokens=40, **parameters)
        return [choice.text for choice in answer.choices]

    three = samples(seed=7, n=3)
    assert len(set(three)) == 3
    assert samples(seed=7) + samples(seed=8) == three[:2]
    assert samples() != samples()
    assert samples(seed=-1) != samples(seed=-1)


def test_prompts_may_be_lists_and_token_ids(stories):
    once_upon_a_time = [1, 403, 407, 261, 378]
    answer = stories.complete([once_upon_a_time, "Tom had"], n=2, echo=True)
    texts = [choice.text for choice in answer.choices]
    assert [choice.index for choice in answer.choices] == [0, 1, 2, 3]
    assert texts[0] == texts[1]
    assert (STORY_PROMPT + greedy_story()).startswith(texts[0].lstrip())
    assert texts[2] == texts[3] == "Tom had" + stories.complete("Tom had").choices[0].text
    assert answer.usage.completion_tokens == 80


def test_logprobs_are_a_distribution_led_by_the_greedy_token(stories):
    choice = stories.chat(STORY_PROMPT, max_tokens=9, logprobs=True, top_logprobs=20).choices[0]
    entries = choice.logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == choice.message.content
    for entry in entries:
        scores = [top.logprob for top in entry.top_logprobs]
        assert (entry.token, entry.logprob) == (entry.top_logprobs[0].token, scores[0])
        assert scores == sorted(scores, reverse=True)
        assert len(scores) == 20
        assert 0.9 < sum(map(math.exp, scores)) <= 1.0001

    legacy = stories.complete(STORY_PROMPT, max_tokens=9, logprobs=2).choices[0]
    assert legacy.logprobs.token_logprobs == [entry.logprob for entry in entries]
    for token, offset in zip(legacy.logprobs.tokens, legacy.logprobs.text_offset, strict=True):
        assert (STORY_PROMPT + legacy.text)[offset:].startswith(token)


def test_a_bias_forces_a_token(stories):
    assert (
        stories.complete("A", max_tokens=3, logit_bias={"378": 100}).choices[0].text == " time" * 3
    )


def test_a_special_token_is_read_in_a_prompt_but_never_in_a_message(stories):
    assert stories.complete("</s>").usage.prompt_tokens == 2
    assert stories.chat("</s>", max_tokens=1).usage.prompt_tokens > 2
    with Server(story_model(), "--no-special") as server:
        assert server.complete("</s>").usage.prompt_tokens > 2


def test_the_cache_is_shared_only_within_a_salt_and_can_be_left_out(stories):
    def reused(**parameters):
        answer = stories.complete("Max the frog. " * 30, max_tokens=1, extra_body=parameters)
        return answer.usage.prompt_tokens_details.cached_tokens > 0

    assert [reused(cache_salt=salt) for salt in "aab"] == [False, True, False]
    assert not reused(cache_salt="a", cache_prompt=False)
    assert not reused(cache_salt="c", cache_prompt=False)
    assert not reused(cache_salt="c")


def test_flags_are_defaults_that_a_request_overrides():
    with Server(story_model(), "-n", 4, "-t", 0) as server:
        plain = server.client.completions.create(model="any", prompt=STORY_PROMPT)
        assert plain.usage.completion_tokens == 4
        assert greedy_story().startswith(plain.choices[0].text)
        assert server.complete(STORY_PROMPT, max_tokens=9).usage.completion_tokens == 9


def test_32_clients_at_once_get_what_each_gets_alone():
    prompts = [greedy_story()[5 * index : 9 * index + 20] for index in range(32)]

    def ask(server, prompt):
        return streamed_text(server.complete(prompt, max_tokens=100, stream=True))

    # Two servers, so that neither run reuses what the other computed.
    model = story_model("stories-wide-Q8_0")
    with Server(model, "-c", 512) as server:
        alone = [ask(server, prompt) for prompt in prompts]
        passes_alone = server.metrics()["passes_total"]
    with Server(model, "-c", 512) as server, ThreadPoolExecutor(32) as pool:
        assert list(pool.map(lambda prompt: ask(server, prompt), prompts)) == alone
        assert server.metrics()["passes_total"] < passes_alone / 2
    assert len(set(alone)) > 16


def test_the_second_turn_of_a_long_conversation_computes_under_5_percent(stories):
    text = data_file("wikitext-2/wiki.test.raw").read_text()[:3300]
    messages = [{"role": "user", "content": text}]
    first = stories.chat(messages, max_tokens=40)
    assert first.usage.prompt_tokens >= 2000

    messages += [first.choices[0].message, {"role": "user", "content": "And then?"}]
    before = stories.metrics()["prompt_tokens_total"]
    usage = stories.chat(messages, max_tokens=5).usage
    computed = stories.metrics()["prompt_tokens_total"] - before
    assert computed == usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens
    assert 0 < computed < 0.05 * first.usage.prompt_tokens


def test_a_prompt_longer_than_the_context_is_refused_with_both_lengths(stories):
    with pytest.raises(openai.BadRequestError, match=r"5,?000.*4,?096") as refusal:
        stories.complete([378] * 5000, stream=True)
    assert (refusal.value.code, refusal.value.param) == ("context_length_exceeded", "prompt")


def test_megabytes_of_prompt_are_refused_without_being_read_whole(stories):
    for send in (stories.complete, stories.chat):
        with pytest.raises(openai.BadRequestError, match=r"about 100\d{4} tokens.*4096") as refusal:
            send(" time" * 1_002_000)
        assert refusal.value.code == "context_length_exceeded"


def chat_with(**fields):
    return {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1} | fields


def chat_with_call(arguments):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
    return chat_with(messages=[{"role": "assistant", "tool_calls": [call]}])


LOGPROBS = {"n": 128, "logprobs": True, "top_logprobs": 20, "ignore_eos": True}
LARGE_QUERIES = {
    "most logprobs": (lambda: chat_with(**LOGPROBS, max_tokens=74), '"usage"'),
    "more logprobs": (lambda: chat_with(**LOGPROBS, max_tokens=75), "Set max_tokens to 74"),
    "long arguments": (lambda: chat_with_call(json.dumps({"a": "x " * 4_000_000})), "context"),
    "many arguments": (lambda: chat_with_call('{"a":[' + "{}," * 330_000 + "{}]}"), "context"),
    "many objects": (lambda: chat_with(metadata=[{}] * 1_000_000), "keys, strings"),
    "many numbers": (lambda: chat_with(metadata=[0] * 2_500_000), "1000000 values"),
    "many messages": (
        lambda: chat_with(messages=[{"role": "user", "content": ""}] * 17_000),
        "50000 JSON values",
    ),
    "long variable": (lambda: chat_with(chat_template_kwargs={"a": "x" * 8_000_000}), "of text"),
    "many lines": (lambda: "\n" * 8_000_000 + "x", "line breaks"),
}


@pytest.mark.parametrize("name", LARGE_QUERIES)
def test_one_query_is_answered_or_refused_within_bounded_memory(name):
    body, expected = LARGE_QUERIES[name]
    with Server(story_model(), "-c", 512, *STORY_TEMPLATE) as server:
        server.chat("Hi", max_tokens=1)
        before = server.peak_mib()
        response = server.fetch("POST", "/v1/chat/completions", body())
        if not SANITIZED:
            assert server.peak_mib() - before < 80
        assert expected in response.text


def test_the_copies_for_a_querys_choices_are_limited(tmp_path):
    model = write_scripted_model(tmp_path / "model.gguf", "unused", ["x" * 4000])
    with Server(model) as server, pytest.raises(openai.BadRequestError, match="Lower n"):
        server.complete([261] * 100, n=128, echo=True)


def test_the_end_of_the_context_ends_an_answer():
    with Server(story_model(), "-c", 64) as server:
        answer = server.complete(STORY_PROMPT, max_tokens=1000)
        # The last token is never read, so it needs no place.
        assert (answer.choices[0].finish_reason, answer.usage.total_tokens) == ("length", 64 + 1)


def test_a_model_without_a_template_says_so_when_asked_to_chat():
    with (
        Server(story_model()) as server,
        pytest.raises(openai.BadRequestError, match="no chat template"),
    ):
        server.chat("Hello")


def test_the_model_is_listed_under_the_name_in_its_answers(stories):
    (model,) = stories.client.models.list()
    assert model.id == stories.complete("A").model == stories.client.models.retrieve(model.id).id
    assert model.max_model_len == 4096


@pytest.mark.parametrize(
    "parameters",
    [
        {"response_format": {"type": "yaml"}},
        {"response_format": {"type": "json_schema"}},
        {"tool_choice": "required"},
        {"tool_choice": "sometimes"},
        {"grammar": 'root ::= "a"', "regex": "a"},
        {"guided_json": {"type": "object"}},
        {"suffix": "The end."},
        {"maxTokens": 1},
        {"modalities": ["audio"]},
        {"mirostat": 2},
        {"temprature": 0},
        {"temperature": "0"},
        {"max_tokens": 0},
        {"max_tokens": 1.5},
        {"n": 129},
        {"seed": 1e300},
        {"stop": [1]},
        {"stop": ["x"] * 65},
        {"logit_bias": {"512": 1}},
        {"logit_bias": [1]},
        {"top_logprobs": 21},
        {"messages": None},
        {"messages": []},
        {"top_p": 2},
        {"cache_salt": 1},
        {"cache_prompt": "no"},
        {"frequency_penalty": 2.5},
        {"reasoning_effort": "much"},
        {"stream_options": True},
        {"chat_template_kwargs": "a"},
        {"tools": [{"type": "custom", "custom": {"name": "f"}}]},
    ],
    ids=str,
)
def test_a_bad_or_unsupported_parameter_is_refused_by_name(stories, parameters):
    name = next(iter(parameters))
    with pytest.raises(openai.BadRequestError, match=name) as refusal:
        stories.chat("Hello", max_tokens=1, extra_body=parameters)
    assert (refusal.value.param, refusal.value.type) == (name, "invalid_request_error")


def test_parameters_that_change_nothing_are_accepted(stories):
    harmless = {
        "user": "a",
        "store": False,
        "response_format": {"type": "text"},
        "tools": [],
        "typical_p": 1.0,
        "stop": None,
        "later_invention": None,
        "max_tokens": 5.0,
    }
    answer = stories.chat(STORY_PROMPT, extra_body=harmless)
    assert answer.choices == stories.chat(STORY_PROMPT, max_tokens=5).choices


def test_an_unknown_field_is_ignored_and_logged_once_within_a_limit():
    many = {f"column_{index}": 1 for index in range(100)}
    with Server(story_model()) as server:
        for fields in ({"trace_id": "a", "mode": "fast"}, {"trace_id": "b"}, many):
            text = server.complete(STORY_PROMPT, extra_body=fields).choices[0].text
            assert text and greedy_story().startswith(text)
        server.process.terminate()
        log = "".join(server.process.stderr)
    assert (log.count('"trace_id"'), log.count('"column_'), log.count("more unknown")) == (1, 62, 1)


def test_an_echoed_prompt_has_the_logprobs_that_its_tokens_had_when_generated(stories):
    written = stories.complete(STORY_PROMPT, max_tokens=30, logprobs=2).choices[0]
    for _ in range(2):  # the second finds the prompt in the cache
        scored = stories.complete(STORY_PROMPT + written.text, max_tokens=0, echo=True, logprobs=2)
        logprobs = scored.choices[0].logprobs
        assert logprobs.token_logprobs[0] is None
        assert logprobs.token_logprobs[5:] == written.logprobs.token_logprobs
        assert logprobs.top_logprobs[5:] == written.logprobs.top_logprobs
        assert scored.usage.completion_tokens == 0


def test_one_entry_follows_a_scored_prompt_even_if_it_ends_the_turn(stories):
    """lm-eval cuts the last entry off."""
    options = {"max_tokens": 1, "echo": True, "logprobs": 1}
    for bias in ({}, {"2": 100}):
        answer = stories.complete([[1, 403, 407], [1]], logit_bias=bias, **options)
        assert [len(choice.logprobs.token_logprobs) for choice in answer.choices] == [4, 2]


def test_a_suffix_is_filled_up_to_and_needs_a_models_tokens(stories, tmp_path):
    answer = with_controls("1<|fim_pad|>Unsaid<|fim_prefix|><|fim_suffix|><|fim_middle|>")
    model = write_scripted_model(tmp_path / "model.gguf", "unused", answer)
    with Server(model) as server:
        assert server.complete("a", suffix="").choices[0].text == "1Unsaid"
        filled = server.complete("a", suffix="bc")
    assert (filled.choices[0].text, filled.usage.prompt_tokens) == ("1", 1 + 3 + 3)
    with pytest.raises(openai.BadRequestError, match="fill-in-the-middle"):
        stories.complete("a", suffix="b")
