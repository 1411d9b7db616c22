"""Reads the commands and their flags from the program's own --help."""

import re
import subprocess
from dataclasses import dataclass, field

FLAG = re.compile(r"  (?:(-\w) \[ (--[\w-]+) \]|(--[\w-]+))(?: (\S+))?(?: +(.*))?")
FILE_VALUES = {"FILE", "MODEL", "PATH", "PROFILE"}


@dataclass
class Flag:
    names: list[str]  # the short one first, if there is one
    value: str  # empty for a switch
    help: str

    @property
    def takes_file(self) -> bool:
        return self.value in FILE_VALUES

    @property
    def takes_folder(self) -> bool:
        return self.value == "FOLDER"


@dataclass
class Page:
    words: list[str]  # such as ["nvme", "bind"]
    usages: list[str]
    description: str
    sections: dict[str, list[Flag]]
    summary: str = ""
    actions: list["Page"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return " ".join(self.words)

    @property
    def flags(self) -> list[Flag]:
        return [flag for flags in self.sections.values() for flag in flags]


@dataclass
class Manual:
    version: str
    purpose: str
    commands: list[Page]

    @property
    def pages(self) -> list[Page]:
        return [page for command in self.commands for page in (command, *command.actions)]

    @property
    def default(self) -> Page:
        """The command that is meant when the first word is a flag."""
        return next(command for command in self.commands if command.name == "run")


def ask(program: str, *words: str) -> str:
    return subprocess.check_output([program, *words], encoding="utf-8")


def parse_flags(lines: list[str]) -> list[Flag]:
    flags: list[Flag] = []
    for line in lines:
        if match := FLAG.fullmatch(line.rstrip()):
            names = [name for name in match.group(1, 2, 3) if name]
            flags.append(Flag(names, match[4] or "", match[5] or ""))
        elif flags and line.startswith("    "):
            flags[-1].help = f"{flags[-1].help} {line.strip()}".strip()
        else:
            raise ValueError(f"this line of --help is no flag: {line!r}")
    return flags


def read_page(program: str, words: list[str]) -> Page:
    usage, description, *blocks = ask(program, *words, "--help").strip().split("\n\n")
    usages = [line.strip() for line in usage.removeprefix("Usage:").splitlines()]
    sections = {}
    for block in blocks:
        heading, *lines = block.splitlines()
        sections[heading.removesuffix(":")] = parse_flags(lines)
    return Page(words, usages, description, sections)


def read_command(program: str, name: str, summary: str) -> Page:
    command = read_page(program, [name])
    command.summary = summary
    for usage in command.usages:
        # As in "spillway nvme list|map".
        if match := re.match(rf"spillway {name} ([a-z][a-z|-]*)(?: |$)", usage):
            command.actions += [read_page(program, [name, word]) for word in match[1].split("|")]
    return command


def read_manual(program: str) -> Manual:
    _, purpose, listing, *_ = ask(program, "--help").split("\n\n")
    rows = [line.split(maxsplit=1) for line in listing.splitlines()]
    commands = [read_command(program, name, summary) for name, summary in rows]
    return Manual(ask(program, "--version").split()[-1], purpose, commands)
