"""Reads a guide's code blocks, and compares a command's output with what the guide shows.

| Block                                      | Means                                               |
|--------------------------------------------|-----------------------------------------------------|
| `console`                                  | Commands after `$ `, each with its output           |
| Any that starts with `# Save as FILE`      | A file for the reader to write                      |
| Any that starts with `# Part of FILE`      | Lines that the file already has                     |
| Any that starts with `# For Google Cloud`  | It cannot run in the sandbox, so it is never run    |

| A command's comment has | Means                                                   |
|-------------------------|---------------------------------------------------------|
| `leave it running`      | It is `serve`, and runs beside the commands that follow |
| `Ctrl-C`                | `serve` is stopped first, and its output is compared    |
| `repeat until "TEXT"`   | It is repeated until its output has the text, and fits  |
| `figures will differ`   | Any number in its output stands for any other           |

Every command must exit with 0. In output, a line of `...` stands for any lines, and `...` within a line for any
text. Dates, times, durations in seconds, window ids, local ports, blank lines and columns' widths are never compared.
"""

import re
import shlex
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches
from pathlib import Path

REPOSITORY = Path(__file__).parent.parent
GUIDES = REPOSITORY / "docs" / "guides"
SKIP = "..."
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.M)
_ALWAYS_VARIES = re.compile(
    r"\b(?:[A-Z][a-z]{2} )?\d{4}-\d\d-\d\d|\b\d\d:\d\d(?::\d\d(?:\.\d+)?)?|\b\d{8}-\d{6}|\b\d+ s\b|127\.0\.0\.1:\d+"
)
_NUMBER = re.compile(r"[<>]?\d[\d,]*(?:\.\d+)?")


@dataclass(frozen=True)
class File:
    name: str
    text: str
    is_part: bool


@dataclass(frozen=True)
class Command:
    line: str
    shown: str

    @property
    def words(self):
        return shlex.split(self.line.replace("\\\n", " "), comments=True)

    def says(self, pattern):
        return re.search(pattern, self.line.partition(" # ")[2])

    def fits(self, output):
        pattern = "".join(
            r"(?:.*\n)*?" if line == SKIP else _pattern(line) + r"\n" for line in self._plain_lines(self.shown)
        )
        return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in self._plain_lines(output))))

    def refreshed(self, output):
        """The output to show now. It leaves out what the guide left out, and keeps the lines that still fit."""
        shown, found = self.shown.splitlines(), [line.rstrip() for line in output.strip("\n").splitlines()]
        wanted = [self._plain(line) for line in shown]
        partial = [line for line in wanted if SKIP in line and line != SKIP]
        plain = [self._plain(line) for line in found]
        plain = [next((one for one in partial if re.fullmatch(_pattern(one), line)), line) for line in plain]
        lines = []
        for verb, a, b, c, d in SequenceMatcher(None, wanted, plain, autojunk=False).get_opcodes():
            if verb == "equal":
                lines += [old if SKIP in old else new for old, new in zip(shown[a:b], found[c:d], strict=True)]
            elif SKIP in wanted[a:b]:
                # A line with no likeness in the output stays, so that the test fails and a person rewrites it.
                for old in shown[a:b]:
                    is_gap = old.strip() in (SKIP, "")
                    lines += [old] if is_gap else get_close_matches(old, found[c:d], n=1) or [old]
            else:
                lines += found[c:d]
        return "".join(f"{line}\n" for line in lines)

    def _plain(self, line):
        line = _ALWAYS_VARIES.sub("~", " ".join(line.split()))
        return _NUMBER.sub("~", line) if self.says("figures will differ") else line

    def _plain_lines(self, text):
        return [self._plain(line) for line in text.splitlines() if line.strip()]


def _pattern(line):
    return ".*".join(re.escape(part.strip()) for part in line.split(SKIP))


def blocks(text):
    """Each block's language and text."""
    return _BLOCK.findall(text)


def steps(text):
    """The files and commands of a page, in order."""
    for language, block in blocks(text):
        if language == "console":
            yield from (Command(line, shown) for line, shown in _COMMAND.findall(block))
        elif heading := re.match(r"# (Save as|Part of) (\S+)\n", block):
            yield File(heading[2], block[heading.end() :], is_part=heading[1] == "Part of")


def with_output(text, number, output):
    """The page with another output for one of its commands, which are counted from 0."""
    consoles = (block for block in _BLOCK.finditer(text) if block[1] == "console")
    command = [one for block in consoles for one in _COMMAND.finditer(text, *block.span(2))][number]
    gap = "\n" if command[2].endswith("\n\n") else ""
    return text[: command.start(2)] + output.rstrip("\n") + "\n" * bool(output.strip()) + gap + text[command.end(2) :]
