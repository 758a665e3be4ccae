"""The formats of embedded GPU code, one row each."""

from collections.abc import Callable

from builddoctor.binaries.facts import GpuUnit
from builddoctor.binaries.gpu import cuda, hip, sycl
from builddoctor.binaries.reader import BoundedReader

# The section that holds each, and its parser.
FORMATS = {
    ".nv_fatbin": cuda.list_code,
    ".hip_fatbin": hip.list_code,
    "OFFLOAD_DEVICE_CODE": sycl.list_code,
    "__CLANG_OFFLOAD_BUNDLE__sycl-spir64": sycl.list_code,
    "__CLANG_OFFLOAD_BUNDLE__sycl-spir64_gen": sycl.list_code,
}


def code_in(section_named: Callable[[str], BoundedReader | None]) -> tuple[GpuUnit, ...]:
    # PE cuts names short, so that two may give one section.
    sections = {section_named(name): parse for name, parse in FORMATS.items()}
    return tuple(unit for section, parse in sections.items() if section for unit in parse(section))
