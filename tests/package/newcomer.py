"""Runs programs as someone does who has no checkout."""

import os
import re
import subprocess

from programs import CPU_KERNELS, STORY_PROMPT, STORY_TEMPLATE, greedy_story, story_model
from serving import Server


def output_of(*words, variables=None, **options):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("SPILLWAY")}
    done = subprocess.run(
        [*map(str, words)],
        env=inherited | (variables or {}),
        capture_output=True,
        text=True,
        check=False,
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_is_the_story(text):
    shared = min(len(text.rstrip()), len(greedy_story().rstrip()))
    assert shared > 150 and text[:shared] == greedy_story()[:shared]


def assert_tells_the_story(program, *flags, **options):
    story = ["-m", story_model(), "-p", STORY_PROMPT, "-n", 80, "-t", 0]
    assert_is_the_story(output_of(program, "run", *story, *CPU_KERNELS, *flags, **options))


def assert_serves_the_page_and_answers(program, **options):
    with Server(story_model(), *STORY_TEMPLATE, program=program, **options) as server:
        page = server.fetch("GET", "/").text
        assert "<title>spillway</title>" in page
        files = {
            name: server.fetch("GET", f"/{name}") for name in re.findall(r'"(page/.*?)"', page)
        }
        assert {response.status for response in files.values()} == {200}
        assert "a markdown parser" in files["page/marked.js"].text
        assert "Cure53" in files["page/dompurify.js"].text
        own = {"Origin": f"http://127.0.0.1:{server.port}"}
        answer = server.chat(STORY_PROMPT, max_tokens=80, extra_headers=own)
    assert_is_the_story(answer.choices[0].message.content)
