"""A fresh clone builds itself, answers and serves the page."""

import re

from newcomer import assert_serves_the_page_and_answers, assert_tells_the_story, output_of
from programs import BUILD, ROOT, require


def test_a_clone_builds_and_runs_with_one_command(tmp_path):
    require((ROOT / ".git").exists(), "a git checkout")
    clone = tmp_path / "my clone"
    output_of("git", "clone", "--quiet", ROOT.as_uri(), clone)

    # With this build's flags and relative paths, ccache has the objects already.
    cache = {"CCACHE_BASEDIR": str(clone), "CCACHE_NOHASHDIR": "1"}
    settings = (BUILD / "CMakeCache.txt").read_text()
    same = re.findall(r"^(?:SPILLWAY_CUDA|CMAKE_CUDA_ARCHITECTURES):.*", settings, re.MULTILINE)
    output_of("cmake", "--preset", "dev", *(f"-D{line}" for line in same), cwd=clone)

    assert_tells_the_story("./spillway", cwd=clone, variables=cache)
    built = (clone / "build/built").stat().st_mtime_ns
    assert_tells_the_story(clone / "spillway", cwd=tmp_path, variables=cache)
    assert_serves_the_page_and_answers(clone / "spillway", cwd=tmp_path)
    assert (clone / "build/built").stat().st_mtime_ns == built
    assert output_of("git", "status", "--short", cwd=clone) == ""
