"""Writes spillway(1)."""

import re

from help_pages import Flag, Manual, Page

CLOSING = r""".SH FLAGS OF LLAMA.CPP
A command that takes a model also takes the usual flags of llama.cpp, such as \fB\-hf\fR and
\fB\-\-temp\fR. \fIllama\-cpp.md\fR in the manual lists them.
.SH EXIT STATUS
0 on success, 1 for a failure while running, and 2 for bad usage or input.
.SH FILES
Below the folder that holds \fIbin/spillway\fR:
.TP
.I lib/spillway
The plugins. \fBSPILLWAY_PLUGIN_PATH\fR lists more folders of them.
.TP
.I share/spillway/configs
Pipeline files, for \fB\-\-config\fR.
.TP
.I share/doc/spillway
The manual.
"""


def escape(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    text = re.sub(r"`([^`]*)`", r"\\fB\1\\fR", text)
    return re.sub(r"^\.", r"\\&.", text, flags=re.MULTILINE)


def flag_entries(flags: list[Flag]) -> list[str]:
    lines = []
    for flag in flags:
        names = ", ".join(rf"\fB{escape(name)}\fR" for name in flag.names)
        value = rf" \fI{escape(flag.value)}\fR" if flag.value else ""
        lines += [".TP", names + value, escape(flag.help)]
    return lines


def command_entry(page: Page, shared: dict[str, list[Flag]]) -> list[str]:
    lines = [f".SS {escape(page.name)}"]
    for usage in page.usages:
        lines += [rf"\fB{escape(usage)}\fR", ".br"]
    lines.append(escape(page.description))
    referred = [heading for heading, flags in page.sections.items() if shared.get(heading) == flags]
    if referred:
        titles = " and ".join(rf"\fB{escape(heading.upper())}\fR" for heading in referred)
        lines.append(f"It also takes the flags under {titles}.")
    for index, (heading, flags) in enumerate(page.sections.items()):
        if heading not in referred:
            lines += [".PP", escape(heading) + ":"] if index > 0 else []
            lines += flag_entries([flag for flag in flags if "--help" not in flag.names])
    return lines


def man_page(manual: Manual) -> str:
    # The groups of flags that many commands have are written once.
    shared = dict(list(manual.default.sections.items())[1:])
    purpose = manual.purpose.removesuffix(".")
    lines = [
        f'.TH SPILLWAY 1 "" "spillway {manual.version}" "User Commands"',
        ".nh",
        ".ad l",
        ".SH NAME",
        rf"spillway \- {escape(purpose[0].lower() + purpose[1:])}",
        ".SH SYNOPSIS",
        r"\fBspillway\fR \fICOMMAND\fR [\fIFLAGS\fR]",
        ".SH DESCRIPTION",
        escape(f"With no command, `{manual.default.name}` is meant. Each takes `-h` or `--help`."),
    ]
    for command in manual.commands:
        lines += [".TP 12", f".B {escape(command.name)}", escape(command.summary)]
    lines.append(".SH COMMANDS")
    for command in manual.commands:
        own_pages = [action for action in command.actions if action.usages != command.usages]
        for page in (command, *own_pages):
            lines += command_entry(page, shared)
    for heading, flags in shared.items():
        lines += [f".SH {escape(heading.upper())}", *flag_entries(flags)]
    return "\n".join([*lines, CLOSING])
