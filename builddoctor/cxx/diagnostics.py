"""The errors in the output of Clang or GCC."""

import re
from typing import NamedTuple

from builddoctor.model.lazy_regex import lazy

ERROR = lazy(r"^([^\n]{1,1000}?):(\d+):(?:\d+:)? (?:fatal )?error: ([^\n]*)", re.MULTILINE)
NOT_FOUND = lazy(r"'([^']+)' file not found|(\S+): No such file or directory")


class Diagnostic(NamedTuple):
    file: str
    line: int
    message: str

    @property
    def missing_file(self) -> str | None:
        match = NOT_FOUND.match(self.message)
        return match[1] or match[2] if match else None


def errors_in(output: str) -> list[Diagnostic]:
    return [Diagnostic(file, int(line), text.strip()) for file, line, text in ERROR.findall(output)]
