"""`ulimit -v`, as batch schedulers set it, limits what is used and not what might be."""

import resource

import pytest
from newcomer import assert_tells_the_story, output_of
from programs import CPU_KERNELS, SPILLWAY, story_model


def limited_to(gib):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (gib << 30, gib << 30))}


@pytest.mark.parametrize("gib", [32, 4])
def test_a_small_model_runs_under_a_limit_on_addresses(gib):
    assert_tells_the_story(SPILLWAY, **limited_to(gib))


def test_so_does_one_that_streams_and_has_a_draft():
    tiers = ["--set=tiers.tile=16KiB", "--set=tiers.device.weights=300KiB"]
    assert_tells_the_story(SPILLWAY, *tiers, "--draft-model", story_model(), **limited_to(4))


def test_the_kernels_pass_their_suite_under_it():
    report = output_of(SPILLWAY, "plugins", "check", "kernels-cpu", *CPU_KERNELS, **limited_to(4))
    assert ", 0 failed" in report
