"""The formats of embedded GPU code, one row each."""

from collections.abc import Callable

from builddoctor.binaries.facts import GpuCode
from builddoctor.binaries.gpu import cuda, hip
from builddoctor.binaries.reader import BoundedReader

# The section that holds each, and its parser.
FORMATS = {".nv_fatbin": cuda.list_code, ".hip_fatbin": hip.list_code}


def code_in(section_named: Callable[[str], BoundedReader | None]) -> tuple[GpuCode, ...]:
    sections = ((section_named(name), parse) for name, parse in FORMATS.items())
    return tuple(code for section, parse in sections if section for code in parse(section))
