"""Line continuations for long shell commands."""

import re

from lasagne_daps.audit.report.blocks import Command

# The number of characters that fit on a printed line.
LINE_WIDTH = 90
# One shell word with its quotes, as `shlex.join` writes it.
_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")


def wrap_command(command: str) -> Command:
    """Continue `command` with backslashes between its words, so that a printed copy also runs."""
    groups: list[str] = []
    for word in _WORD.findall(command):
        if groups and re.fullmatch(r"--[\w-]+", groups[-1]) and not word.startswith("--"):
            groups[-1] += f" {word}"  # An option and its first value stay on one line.
        else:
            groups.append(word)
    lines = groups[:1]
    for group in groups[1:]:
        if len(f"{lines[-1]} {group}") > LINE_WIDTH:
            lines.append(f"  {group}")
        else:
            lines[-1] += f" {group}"
    return Command(" \\\n".join(lines))
