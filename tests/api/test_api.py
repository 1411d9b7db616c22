"""The C API, called from Python's process, which lies nowhere near the plugins."""

import ctypes as c
import json
import os
import re
import subprocess
import sys

import libspillway as spw
import pytest
from edited_model import with_metadata, with_sampling
from libspillway import Engine, Failure, library, request
from programs import ROOT, SPILLWAY, STORY_PROMPT, command, greedy_story, run, story_model
from scripted_model import with_controls, write_scripted_model

BOS, EOS = 1, 2


@pytest.fixture
def engine():
    with Engine(story_model()) as opened:
        yield opened


def story(engine, **fields):
    return request(engine.tokenize(STORY_PROMPT), **{"max_tokens": 40, **fields})


def refused(message, function, *arguments, **options):
    with pytest.raises(Failure, match=message) as caught:
        function(*arguments, **options)
    assert caught.value.status == spw.BAD_INPUT


def test_the_library_exports_the_functions_of_its_header_and_no_more():
    header = (ROOT / "core/api/include/spillway/spillway.h").read_text()
    declared = set(re.findall(r"^SPW_EXPORT [^(]*?(\w+)\(", header, re.MULTILINE))
    listing = run(["nm", "--dynamic", "--defined-only", "--format=just-symbols", spw.LIBRARY])
    # Only some linkers list the version as a symbol of its own.
    assert set(listing.stdout.split()) - {"SPILLWAY_1"} == {f"{f}@@SPILLWAY_1" for f in declared}


def test_the_version_is_the_programs():
    assert run([SPILLWAY, "--version"]).stdout == f"spillway {library.spw_version().decode()}\n"


def test_a_request_of_zeros_tells_the_greedy_story(engine):
    reply = engine.answer(story(engine))
    assert len(reply.text) > 80 and greedy_story().startswith(reply.text)
    assert b"".join(map(engine.token_text, reply.tokens)).decode() == reply.text
    last = reply.last
    assert (last.ending, last.prompt_tokens, last.generated_tokens) == (spw.LENGTH, 5, 40)


@pytest.mark.parametrize(
    "fields",
    [{"top_k": 3}, {"top_p": 0.5}, {"min_p": 0.25}, {"repeat_penalty": 1.5}, {"seed": 2**40}],
    ids=lambda fields: next(iter(fields)),
)
def test_each_sampling_field_means_what_its_flag_does(engine, fields):
    plain = {"temperature": 1.5, "top_k": 0, "top_p": 1, "seed": 7}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in (plain | fields).items()]
    told = run(command("run", story_model(), "-p", STORY_PROMPT, "-n", 40, "--json", *flags))
    tokens = engine.answer(story(engine, **plain | fields)).tokens
    assert tokens == json.loads(told.stdout)["tokens"]
    assert tokens != engine.answer(story(engine, **plain)).tokens


def test_a_seed_of_minus_one_is_random(engine):
    unseeded = story(engine, temperature=5, seed=-1)
    assert engine.answer(unseeded).tokens != engine.answer(unseeded).tokens


def test_the_models_settings_are_offered_and_a_request_of_zeros_stays_greedy(tmp_path):
    model = with_sampling(story_model(), tmp_path / "model.gguf", temp=1.5, top_k=7, min_p=0.25)
    with Engine(model) as engine:
        asked = story(engine)
        assert greedy_story().startswith(engine.answer(asked).text)
        spw.call("spw_default_sampling", engine.handle, c.byref(asked))
        assert (asked.temperature, asked.top_k, asked.min_p) == (1.5, 7, 0.25)
        assert (asked.top_p, asked.seed, asked.max_tokens) == (pytest.approx(0.9), 2**64 - 1, 40)
        refused("sizeof", spw.call, "spw_default_sampling", engine.handle, c.byref(spw.Request()))


def test_a_suppressed_token_is_never_sampled(engine, tmp_path):
    first = engine.answer(story(engine)).tokens[0]
    suppress = {"tokenizer.ggml.suppress_tokens": [first]}
    with Engine(with_metadata(story_model(), tmp_path / "model.gguf", suppress)) as other:
        tokens = other.answer(story(other)).tokens
    assert len(tokens) == 40 and first not in tokens


def test_text_that_is_not_utf8_is_refused(engine):
    text, count = "Café".encode("cp1252"), c.c_size_t()
    room = [0, None, c.c_size_t(0), c.byref(count)]
    refused("offset 3", spw.call, "spw_tokenize", engine.handle, text, c.c_size_t(4), *room)
    asked = story(engine, stops=["a"])
    asked.stops[0] = text
    refused("stop string is not UTF-8", engine.submit, asked)


def test_a_stop_string_ends_the_text_before_it(engine):
    reply = engine.answer(story(engine, stops=["never said", "Lily"]))
    assert (reply.text, reply.last.ending) == (greedy_story().split("Lily")[0], spw.STOP)


def test_requests_share_passes_and_a_cancelled_one_falls_silent(engine):
    first, second, third = (engine.submit(story(engine)) for _ in range(3))
    texts = dict.fromkeys([first, second, third], "")
    for _ in range(4):
        outputs = engine.step()
        for output in outputs:
            texts[output.request] += output.text.decode()
    assert len(outputs) == 3
    engine.cancel(second)
    engine.cancel(second)
    assert library.spw_pending(engine.handle) == 2
    rest = engine.finish()
    assert set(rest) == {first, third}
    alone = engine.answer(story(engine)).text
    assert texts[first] + rest[first].text == texts[third] + rest[third].text == alone
    assert engine.step() == []


def test_a_computed_prefix_is_reused(engine):
    again = request(engine.tokenize(STORY_PROMPT + greedy_story())[:100], max_tokens=1)
    assert engine.answer(again).last.cached_tokens == 0
    assert engine.answer(again).last.cached_tokens > 0


def test_tokens_are_the_command_lines(engine):
    text = "Zoë</s>\N{SNOWMAN}"
    for flags, words in [(0, []), (spw.NO_BOS, ["--no-bos"]), (spw.SPECIAL, ["--special"])]:
        listed = run(command("tokenize", story_model(), "-p", text, *words))
        assert engine.tokenize(text, flags) == json.loads(listed.stdout)
    assert EOS not in engine.tokenize(text) and EOS in engine.tokenize(text, spw.SPECIAL)
    assert [engine.token_text(token) for token in (BOS, -1, 2**31 - 1)] == [b""] * 3


def test_a_short_buffer_gets_the_first_tokens_and_the_whole_count(engine):
    tokens, count = spw.array(c.c_int32, [-1] * 3), c.c_size_t()
    text = [STORY_PROMPT.encode(), c.c_size_t(len(STORY_PROMPT))]
    spw.call("spw_tokenize", engine.handle, *text, 0, tokens, c.c_size_t(2), c.byref(count))
    assert (list(tokens), count.value) == ([*engine.tokenize(STORY_PROMPT)[:2], -1], 5)


def test_a_models_template_is_applied_and_messages_stay_text(tmp_path):
    template = "{% for m in messages %}{{ m.role }}:{{ m.content }}</s>{% endfor %}"
    model = write_scripted_model(tmp_path / "chat.gguf", template, ["Hello", " there"])
    with Engine(model) as engine:
        assert library.spw_has_chat_template(engine.handle) == 1
        prompt = engine.chat(("system", "a"), ("user", "b</s>"))
        assert prompt.count(EOS) == 2
        assert b"".join(map(engine.token_text, prompt)).strip() == b"system:auser:b</s>"
        reply = engine.answer(request(prompt))
        assert (reply.text, reply.last.ending) == ("Hello there", spw.STOP)
        assert len(engine.answer(request(prompt, ignore_eos=1, max_tokens=9)).tokens) == 9


def test_the_callers_template_gets_the_thinking_switch():
    template = "{{ messages[0].content }} {{ enable_thinking | default('unset') }}"
    with Engine(story_model(), chat_template=template) as engine:
        for thinking, text in [
            (0, "unset"),
            (spw.THINKING_ON, "True"),
            (spw.THINKING_OFF, "False"),
        ]:
            prompt = engine.chat(("user", "a"), thinking=thinking)
            assert b"".join(map(engine.token_text, prompt)).decode().split() == ["a", text]
        refused("SPW_THINKING", engine.chat, ("user", "a"), thinking=3)
        refused("content is NULL", engine.chat, ("user", None))
        refused("limit is 65536", engine.chat, *[("user", "")] * 65537)
        refused("limit of 8.0 MiB", engine.chat, *[("user", "a" * 2**20)] * 8)


def test_overrides_beat_the_pipeline_file_and_two_engines_keep_apart(tmp_path):
    file = tmp_path / "pipeline.yaml"
    file.write_text(f"model: {story_model()}\ncontext: 96\n")
    with (
        Engine(None, pipeline_file=file) as one,
        Engine(None, "context=32", pipeline_file=file) as two,
    ):
        assert [library.spw_context_tokens(each.handle) for each in (one, two)] == [96, 32]
        assert library.spw_model_name(one.handle)
        long, short = (each.answer(story(each, max_tokens=0)) for each in (one, two))
        assert len(long.tokens) - len(short.tokens) == 96 - 32
        assert long.text.startswith(short.text)


def test_progress_is_reported_and_can_abandon_the_opening():
    reports = []
    with Engine(story_model(), progress=lambda _, *report: reports.append(report) or 0):
        what, done, total = reports[-1]
        assert what == b"loading" and done == total > 0
    with pytest.raises(Failure, match="abandoned") as caught:
        Engine(story_model(), progress=lambda *_: 1)
    assert caught.value.status == spw.FAILED


def test_bad_options_are_refused_with_their_cause(tmp_path):
    refused("absent.gguf", Engine, tmp_path / "absent.gguf")
    refused("absent.yaml", Engine, story_model(), pipeline_file=tmp_path / "absent.yaml")
    refused("KEY=VALUE", Engine, story_model(), "context")
    refused("nearest is context", Engine, story_model(), "contxt=9")
    refused("template", Engine, story_model(), chat_template="{% if %}")
    handle = c.c_void_p(1)
    assert library.spw_open(None, c.byref(handle), None) == spw.BAD_INPUT
    assert handle.value is None
    library.spw_close(None)


def test_bad_calls_are_refused_and_the_engine_goes_on(engine):
    refused("empty", engine.submit, request([]))
    refused("no token -5", engine.submit, request([-5]))
    refused("100000 tokens", engine.submit, request([BOS] * 100_000))
    refused("temperature", engine.submit, story(engine, temperature=float("nan")))
    refused("stop string is NULL", engine.submit, story(engine, stops=[None]))
    refused("prompt is NULL", engine.submit, spw.Request(c.sizeof(spw.Request), prompt_tokens=3))
    refused("sizeof", engine.submit, spw.Request())
    refused("sizeof", engine.submit, spw.Request(size=2**32 - 1))
    refused("SPW_TOKENIZE", engine.tokenize, "a", 4)
    refused("limit is 64", engine.tokenize, "a" * (2**26 + 1))
    assert library.spw_has_chat_template(engine.handle) == 0
    refused("no chat template", engine.chat, ("user", "a"))
    assert "Lily" in engine.answer(story(engine)).text


def test_a_newer_callers_struct_works_until_it_uses_a_newer_field(engine):
    newer = spw.struct(known=spw.Request, constraint=c.c_void_p, added=c.c_uint64)(story(engine))
    newer.known.size = c.sizeof(newer)
    assert "Lily" in engine.answer(newer).text
    newer.added = 1
    with pytest.raises(Failure, match="newer libspillway") as caught:
        engine.submit(newer)
    assert caught.value.status == spw.UNSUPPORTED


def test_plugins_are_found_through_a_relative_link_after_a_change_of_folder(tmp_path):
    (tmp_path / "link.so").symlink_to(spw.LIBRARY)
    script = (
        "import ctypes, os; ctypes.CDLL('./link.so'); os.chdir('/');"
        f"import libspillway; libspillway.Engine({str(story_model())!r})"
    )
    paths = {"PYTHONPATH": f"{ROOT}/tests/api:{ROOT}/tests/support"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | paths, check=True)


def constrained(engine, prompt, kind, source, chat=None):
    options = spw.ConstraintOptions(
        c.sizeof(spw.ConstraintOptions), kind, spw.encoded(source), chat
    )
    grown = spw.struct(known=spw.Request, constraint=c.c_void_p)(request(prompt, max_tokens=200))
    grown.known.size = c.sizeof(grown)
    constraint = c.c_void_p()
    spw.call("spw_compile_constraint", engine.handle, c.byref(options), c.byref(constraint))
    grown.constraint = constraint
    identity = engine.submit(grown)
    library.spw_free_constraint(constraint)
    return engine.finish()[identity].text


def test_an_answer_keeps_to_each_kind_of_constraint(engine):
    prompt = engine.tokenize(STORY_PROMPT)
    assert constrained(engine, prompt, spw.JSON_OBJECT, None).startswith("{")
    assert constrained(engine, prompt, spw.JSON_SCHEMA, '{"type": "boolean"}') in ("true", "false")
    assert re.fullmatch(r"\d{4}", constrained(engine, prompt, spw.REGEX, r"\d{4}"))
    assert constrained(engine, prompt, spw.GBNF, 'root ::= "né"') == "né"
    refused("kind", constrained, engine, prompt, 4, "a")
    refused("set kind", constrained, engine, prompt, spw.JSON_OBJECT, "{}")
    refused("source is NULL", constrained, engine, prompt, spw.REGEX, None)


def test_a_constraint_that_knows_the_chat_leaves_reasoning_free(tmp_path):
    answer = with_controls("<think>Hm.</think>No.", "</?think>")
    with Engine(write_scripted_model(tmp_path / "model.gguf", "{{ messages }}", answer)) as engine:
        messages = spw.array(spw.Message, [spw.Message(b"user", b"Hi")])
        chat = c.pointer(spw.Chat(c.sizeof(spw.Chat), 0, messages, 1))
        prompt = engine.chat(("user", "Hi"))
        text = constrained(engine, prompt, spw.REGEX, "Yes", chat)
        assert re.fullmatch(r"<think>Hm\.</think>\n*Yes", text)
        assert constrained(engine, prompt, spw.REGEX, "Yes") == "Yes"
