"""Which GPUs a build is for, on machines that a mock nvidia-smi and nvcc make up."""

import json
import os
import re
import shutil
import subprocess

import pytest
from newcomer import output_of
from programs import BUILD, ROOT, require

GTX_1080, RTX_2080, RTX_3090, RTX_4090, H100, RTX_5090 = "6.1", "7.5", "8.6", "8.9", "9.0", "12.0"
# What `nvcc --list-gpu-code` prints.
TOOLKITS = {
    "12.4": "50 52 53 60 61 62 70 72 75 80 86 87 89 90",
    "13.0": "75 80 86 87 88 89 90 100 110 103 120 121",
}
REFUSAL = "error: #error -- unsupported GNU version! gcc versions later than 13 are not supported!"

# The real launcher, presets and choice, around a program that prints what it was built for.
PROJECT = r"""
cmake_minimum_required(VERSION 3.22)
project(spillway NONE)
option(SPILLWAY_CUDA "" ON)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/mocks)
include(cmake/Gpus.cmake)
set(target cpu)
if(SPILLWAY_HAS_CUDA)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " target)
endif()
file(WRITE ${PROJECT_BINARY_DIR}/script "#!/bin/sh\necho ${target}\n")
add_custom_target(program COMMAND install -D script bin/spillway)
"""


def write_script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def plug_in(mocks, *gpus):
    listing = f"printf '%s\\n' {' '.join(gpus)}"
    write_script(mocks / "nvidia-smi", listing if gpus else "echo No devices were found; exit 6")
    return {"PATH": f"{mocks}:{os.environ['PATH']}"}


class Machine:
    def __init__(self, root):
        self.root = root
        for folder in ("cmake", "scripts"):
            shutil.copytree(ROOT / folder, root / folder)
        for name in ("spillway", "CMakePresets.json", "packages.txt"):
            shutil.copy(ROOT / name, root)
        for folder in ("configs", "sdk", "core", "plugins", "apps"):
            (root / folder).mkdir()
        (root / "configs/default.yaml").touch()
        (root / "CMakeLists.txt").write_text(PROJECT)
        write_script(root / "scripts/install-packages", "")
        self.plug_in()
        self.install("13.0")

    def plug_in(self, *gpus):
        self.variables = plug_in(self.root / "mocks", *gpus)

    def install(self, version, compiles="exit 0"):
        nvcc = self.root / "mocks/nvcc"
        listing = f"printf 'sm_%s\\n' {TOOLKITS.get(version)}"
        write_script(nvcc, f'if [ "$1" = --list-gpu-code ]; then {listing}; else {compiles}; fi')
        (self.root / "mocks/FindCUDAToolkit.cmake").write_text(
            f"set(CUDAToolkit_FOUND {version in TOOLKITS})\n"
            f"set(CUDAToolkit_VERSION {version})\n"
            f'set(CUDAToolkit_NVCC_EXECUTABLE "{nvcc}")\n'
        )

    def configure(self, preset, *flags):
        output_of("cmake", "--preset", preset, *flags, cwd=self.root, variables=self.variables)

    def launch(self):
        """What the program was built for. `log` keeps what the launcher said."""
        done = subprocess.run(
            self.root / "spillway",
            env=os.environ | self.variables,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        self.log = done.stderr
        return done.stdout.strip()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "a clone")


@pytest.mark.parametrize(
    ("gpus", "toolkit", "expected"),
    [
        ([GTX_1080, RTX_3090], "13.0", "86"),
        ([GTX_1080, RTX_3090], "12.4", "86"),
        ([RTX_5090], "12.4", "90-virtual"),
        ([RTX_5090, RTX_3090], "12.4", "86 90-virtual"),
        ([RTX_5090, H100], "12.4", "90"),
        ([RTX_5090, RTX_2080, RTX_2080], "13.0", "75 120"),
        ([], "13.0", "75"),
    ],
)
def test_it_builds_for_the_cards_that_the_toolkit_knows(machine, gpus, toolkit, expected):
    machine.plug_in(*gpus)
    machine.install(toolkit)
    assert machine.launch() == expected
    assert "CPU alone" not in machine.log


@pytest.mark.parametrize(
    ("gpu", "toolkit", "reason"),
    [
        (GTX_1080, ["12.4"], "compute capability 7.5"),
        (RTX_3090, ["11.5"], "CUDA Toolkit 12 or newer"),
        (RTX_3090, ["12.4", f"echo 'host_config.h:143:2: {REFUSAL}' >&2; exit 1"], REFUSAL),
    ],
)
def test_otherwise_it_builds_for_the_cpu_and_says_why(machine, gpu, toolkit, reason):
    machine.plug_in(gpu)
    machine.install(*toolkit)
    assert machine.launch() == "cpu"
    assert reason in machine.log.splitlines()[-1]


def test_cudahostcxx_names_a_compiler_that_the_toolkit_takes(machine):
    machine.plug_in(RTX_3090)
    machine.install("12.4", '[ "$1" = -ccbin=g++-13 ]')
    machine.variables["CUDAHOSTCXX"] = "g++-13"
    assert machine.launch() == "86"


def test_after_check_it_builds_for_the_machines_own_cards(machine):
    machine.plug_in(RTX_3090)
    machine.configure("dev")
    assert machine.launch() == "86"


def test_it_builds_again_when_the_cards_change_and_only_then(machine):
    machine.configure("dev")
    assert machine.launch() == "90"
    for gpus, expected, builds in [
        ([RTX_3090], "86", True),
        ([RTX_3090], "86", False),
        ([], "86", False),
        ([GTX_1080], "cpu", True),
        ([GTX_1080, RTX_4090], "89", True),
    ]:
        machine.plug_in(*gpus)
        assert (machine.launch(), machine.log != "") == (expected, builds)


def test_a_folder_that_the_first_release_left_at_sm_90_gets_the_own_cards(machine):
    machine.plug_in(RTX_3090)
    machine.configure("dev", "-DCMAKE_CUDA_ARCHITECTURES=90")
    assert machine.launch() == "90"
    (machine.root / "build/own-gpus").unlink()
    assert machine.launch() == "86"


@pytest.mark.parametrize(("toolkit", "newest"), [("12.4", "90"), ("13.0", "90 120-real")])
def test_a_release_is_for_every_supported_card(machine, toolkit, newest):
    machine.plug_in(RTX_3090)
    machine.install(toolkit)
    machine.configure("dev")
    machine.configure("release")
    assert machine.launch() == f"75-real 80-real 86-real 89-real {newest}"


def test_the_real_nvcc_is_asked_for_the_own_cards(tmp_path):
    require((BUILD / "lib/spillway/kernels-cuda.so").exists(), "a build with CUDA")
    variables = plug_in(tmp_path / "mocks", GTX_1080, RTX_3090, "99.0")
    output_of("cmake", "--preset", "dev", "-B", tmp_path, cwd=ROOT, variables=variables)
    entries = json.loads((tmp_path / "compile_commands.json").read_text())
    commands = [entry["command"] for entry in entries if entry["file"].endswith(".cu")]
    assert commands
    for command in commands:
        assert re.findall(r"sm_\d+", command) == ["sm_86"]
        assert len(re.findall(r"arch=compute_\d+", command)) == 2
