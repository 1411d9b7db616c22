"""The .deb, the tarball and an installed tree, each moved to a path with a space in it."""

import re
import shlex
from pathlib import Path

import pytest
from newcomer import (
    assert_is_the_story,
    assert_serves_the_page_and_answers,
    assert_tells_the_story,
    output_of,
)
from programs import BUILD, CPU_KERNELS, ROOT, STORY_PROMPT, story_model

OVERRIDES = CPU_KERNELS[1::2]


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    return folder


@pytest.fixture(scope="module")
def deb(packages):
    [file] = packages.glob("spillway_*.deb")
    return file


@pytest.fixture(scope="module", params=["deb", "tarball", "install"])
def tree(request, packages, deb, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "deb":
        output_of("dpkg", "-x", deb, folder)
    elif request.param == "tarball":
        output_of("tar", "-xf", *packages.glob("spillway-*.tar.gz"), "-C", folder)
    else:
        output_of("cmake", "--install", BUILD, "--prefix", folder / "prefix")
    [top] = folder.iterdir()
    return top.rename(folder / "moved here")


def names(folder):
    return {file.name for file in folder.iterdir()}


def binaries(tree):
    return [tree / "bin/spillway", tree / "lib/libspillway.so.1", *tree.glob("lib/spillway/*")]


def test_it_runs_a_model_from_the_drive_through_a_link(tree, tmp_path):
    (tmp_path / "spillway").symlink_to(tree / "bin/spillway")
    assert_tells_the_story("./spillway", cwd=tmp_path)
    spilled = ["--set", "tiers.device.weights=0", "--set", "tiers.host.weights=0"]
    pipeline = tree / "share/spillway/configs/storage-mmap.yaml"
    assert_tells_the_story("./spillway", "--config", pipeline, *spilled, cwd=tmp_path)


def test_it_serves_the_page_and_has_the_licences_of_its_libraries(tree, tmp_path):
    assert_serves_the_page_and_answers(tree / "bin/spillway", cwd=tmp_path)
    licences = tree / "share/doc/spillway/licenses"
    assert "Christopher Jeffrey" in (licences / "marked").read_text()
    assert "Mario Heiderich" in (licences / "DOMPurify").read_text()
    assert "Apache License" in (licences / "Apache-2.0").read_text()


def test_it_uses_its_own_plugins_and_names_no_folder_of_the_checkout(tree):
    assert str(tree / "lib/spillway") in output_of(
        "sh", "-c", '"$0" plugins list 2>&1', tree / "bin/spillway", variables={"LD_DEBUG": "files"}
    )
    for binary in binaries(tree):
        assert str(ROOT) not in output_of("readelf", "--dynamic", binary)
    for text in [*tree.rglob("*.cmake"), *tree.rglob("*.pc")]:
        assert str(ROOT) not in text.read_text()


def test_it_has_every_part_and_no_test_plugin(tree):
    plugins = names(tree / "lib/spillway")
    assert {"kernels-cpu.so", "storage-uring.so", "storage-vfio.so"} <= plugins
    assert not plugins & {file.name for file in BUILD.glob("lib/test-plugins/*")}
    assert names(tree / "bin") == {"spillway"}
    assert names(tree / "share/spillway/configs") == names(ROOT / "configs")
    assert names(tree / "share/doc/spillway/docs") == names(ROOT / "docs")
    headers = names(ROOT / "sdk/include/spillway") | {"spillway.h"}
    assert names(tree / "include/spillway") == headers
    for part in ["bash-completion/*/spillway", "zsh/*/_spillway", "fish/*/spillway.fish"]:
        assert list((tree / "share").glob(part)), part
    page = output_of("man", "spillway", variables={"MANPATH": str(tree / "share/man")})
    assert "--draft-model MODEL" in page


def test_the_example_builds_against_it_with_cmake_and_tells_the_story(tree, tmp_path):
    example = tree / "share/spillway/examples/embed"
    output_of("cmake", "-GNinja", "-S", example, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={tree}")
    output_of("cmake", "--build", tmp_path)
    assert_is_the_story(output_of(tmp_path / "embed", story_model(), STORY_PROMPT, *OVERRIDES))


def test_the_example_builds_as_c99_with_pkg_config(tree, tmp_path):
    where = {"PKG_CONFIG_PATH": str(tree / "lib/pkgconfig"), "LD_LIBRARY_PATH": str(tree / "lib")}
    flags = shlex.split(output_of("pkg-config", "--cflags", "--libs", "spillway", variables=where))
    source = tree / "share/spillway/examples/embed/embed.c"
    output_of("cc", "-std=c99", "-pedantic-errors", source, *flags, "-o", tmp_path / "embed")
    words = [tmp_path / "embed", story_model(), STORY_PROMPT, *OVERRIDES]
    assert_is_the_story(output_of(*words, variables=where))


@pytest.mark.parametrize("tree", ["deb"], indirect=True)
def test_the_deb_depends_on_what_it_links_but_not_on_cuda(deb, tree):
    depends = {entry.split()[0] for entry in output_of("dpkg", "-f", deb, "Depends").split(",")}
    needed = {
        library
        for binary in binaries(tree)
        if binary.name != "storage-gds.so"
        for library in re.findall(r"NEEDED.*\[(.*)\]", output_of("readelf", "--dynamic", binary))
    }
    provided = {Path(file).name for file in output_of("dpkg", "-L", *depends).splitlines()}
    assert "libcurl.so.4" in needed and needed <= provided
    assert not [name for name in depends if re.search("cuda|cublas|cufile|nvidia", name)]
    assert (tree / "share/zsh/vendor-completions/_spillway").exists()
