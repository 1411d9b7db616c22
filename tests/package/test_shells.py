"""The man page, and completion as each real shell does it."""

import os
import re
import shlex

import pexpect
import pytest
from newcomer import output_of
from programs import BUILD, SPILLWAY, run

SHARE = BUILD / "packaging/share"

# What is typed, and what Tab makes of it.
COMPLETIONS = [
    ("perp", "perplexity"),
    ("--temp", "--temperature"),
    ("-p hello --draft-m", "-p hello --draft-model"),
    ("serve --allow", "serve --allow-origin"),
    ("run --allow", "run --allow"),
    ("run -m tin", r"run -m tiny\ model.gguf"),
    ("run --model=tin", r"run --model=tiny\ model.gguf"),
    ("run --seed tin", "run --seed tin"),
    ("nvme unb", "nvme unbind"),
    ("nvme bind --at", "nvme bind --at-boot"),
    ("plugins li", "plugins list"),
    ("models pu", "models pull"),
    ("models rm --unf", "models rm --unfinished"),
]

SHELLS = {
    "bash": ("bash --norc", "source {}/bash-completion/completions/spillway"),
    "zsh": ("zsh -f", "fpath=({}/zsh/site-functions $fpath); autoload compinit; compinit -u -D"),
    "fish": ("fish --no-config --private", "source {}/fish/vendor_completions.d/spillway.fish"),
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_and_files(shell, tmp_path):
    (tmp_path / "tiny model.gguf").touch()
    # It stands in for the program, and shows the words that the shell ended up with.
    stand_in = tmp_path / "bin/spillway"
    stand_in.parent.mkdir()
    stand_in.write_text("#!/bin/sh\nprintf 'words:'; printf '<%s>' \"$@\"; echo :end\n")
    stand_in.chmod(0o755)
    path = f"{stand_in.parent}:{os.environ['PATH']}"
    variables = {"PATH": path, "HOME": str(tmp_path), "TERM": "dumb"}
    start, setup = SHELLS[shell]
    with pexpect.spawn(start, cwd=tmp_path, env=variables, encoding="utf-8") as terminal:
        terminal.sendline(setup.format(shlex.quote(str(SHARE))) + "; spillway ready")
        terminal.expect_exact("words:<ready>:end")
        for typed, completed in COMPLETIONS:
            terminal.sendline(f"spillway {typed}\t")
            terminal.expect(r"words:<(.*?)>:end")
            words = terminal.match[1].removesuffix("=").split("><")
            assert words == shlex.split(completed), typed


def test_the_man_page_renders_cleanly_with_every_command_and_flag():
    rendered = run(["man", "--warnings", "--local-file", SHARE / "man/man1/spillway.1"])
    assert (rendered.returncode, rendered.stderr) == (0, "")
    page = " ".join(rendered.stdout.split())
    commands = re.findall(r"^  (\w+)", output_of(SPILLWAY, "--help"), re.MULTILINE)
    assert "serve" in commands
    for command in [*commands, "nvme bind", "models rm"]:
        assert f"spillway {command} " in page
        for flag in re.findall(r"--[\w-]+", output_of(SPILLWAY, *command.split(), "--help")):
            assert flag in page
    # The end of a description that --help wraps.
    assert "EVERY; by default that of a popular file" in page
