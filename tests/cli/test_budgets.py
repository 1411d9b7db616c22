"""Caps that are too small, and measurements that have gone stale."""

import json
import os
import re
import time

import pytest
from programs import STORY_PROMPT, command, run, story_model

SPILLED = ["--set", "tiers.device.weights=0"]


def tell(*flags, **options):
    model = story_model("stories-wide-Q8_0")
    return run(command("run", model, "-t", 0, "-n", 3, "-p", STORY_PROMPT, *flags), **options)


@pytest.mark.parametrize("draft", [False, True])
@pytest.mark.parametrize(
    "caps", [["--ram", "16MiB"], ["--vram", "20KiB"], ["--vram", "1KiB", "--ram", "1MiB"]]
)
def test_a_cap_that_is_too_small_is_answered_with_one_that_works(caps, draft):
    more = ["--draft-model", story_model()] if draft else []
    refused = tell(*caps, *more)
    assert refused.returncode == 2
    advice = re.search(r"It runs with (.*)\.$", refused.stderr)[1].split()
    assert sorted(advice[::2]) == sorted(caps[::2])
    done = tell(*advice, *more)
    assert (done.returncode, done.stdout) == (0, ", there was\n")


class Survey:
    def __init__(self, folder):
        self.environment = {**os.environ, "XDG_CACHE_HOME": str(folder)}
        self.file = folder / "spillway/roads.json"
        self.link()

    def link(self):
        words = command("plan", story_model(), *SPILLED)
        shown = run(words, env=self.environment).stdout
        return float(re.search(r"link ([\d.]+) GB/s", shown)[1])

    def falsify(self, **values):
        known = json.loads(self.file.read_text())
        self.file.write_text(json.dumps({key: known[key] | values for key in known}))


def test_a_survey_expires(tmp_path):
    survey = Survey(tmp_path)
    survey.falsify(link=777e9)
    assert survey.link() == 777
    survey.falsify(measured_at=time.time() - 25 * 3600)
    assert survey.link() != 777


def test_a_run_that_beats_the_survey_corrects_it(tmp_path):
    survey = Survey(tmp_path)
    survey.falsify(link=1e3)
    assert survey.link() == 0
    assert tell(*SPILLED, "-n", 8, env=survey.environment).returncode == 0
    assert survey.link() > 0
