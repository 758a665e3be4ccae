"""The parsers written here, each as a function of bytes, with valid inputs to start from.

A target may raise only the errors in `EXPECTED`, which end in a message.
"""

import io
import tempfile
from concurrent.futures import Future
from pathlib import Path

from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.analysis.python.package_imports import PackageImports
from builddoctor.artifacts import record, scan
from builddoctor.artifacts.directory import open_directory
from builddoctor.artifacts.scanner import Scanner
from builddoctor.artifacts.wheel import open_wheel
from builddoctor.binaries import demangling, magic, parsing
from builddoctor.binaries.facts import Format, Need
from builddoctor.binaries.gpu import cuda, hip, metal, sycl
from builddoctor.binaries.macho import signature, symbol_tables
from builddoctor.binaries.reader import BoundedReader
from builddoctor.cxx import scan_source
from builddoctor.cxx.syntax import declarations, expressions, lexer
from builddoctor.cxx.syntax.source import Source
from builddoctor.loaders.site import Site
from builddoctor.model.errors import DamagedError, LimitError
from builddoctor.model.options import Options
from builddoctor.platforms.systems import System
from builddoctor.platforms.targets import TARGETS as PLATFORMS
from builddoctor.rules.catalogue import all_checks
from builddoctor.rules.subject import Subject
from fixtures import gpu, toolchain
from fixtures.headers import conversions, exports, int64, streams
from fixtures.projects import extension_path, with_library
from fixtures.wheels import make_tree, make_wheel, record_for

EXPECTED = (DamagedError, LimitError)


def window(data):
    return BoundedReader.over(io.BytesIO(data))


def binary(data):
    if magic.has_binary_magic(data):
        for found in parsing.parse(io.BytesIO(data)):
            parsing.defined_symbols(io.BytesIO(data), found.arch, found.exports.all)


def archive(data):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "pkg-1.0-cp311-cp311-linux_x86_64.whl")
        path.write_bytes(data)
        members = open_wheel(path, path.name).members.values()
        for contents in scan.scan_batch(
            [scan.ScanRequest(m.name, m.storage, "sha256") for m in members]
        ):
            assert "internal fault" not in (contents.skipped or "")


def source(data):
    scan_source.source_facts("a.h", data, PLATFORMS.values())
    list(declarations.declared_in(Source(lexer.decode(data)), frozenset(["API"])))


def project(data):
    """The data is a header, a source file and the build at once."""
    with tempfile.TemporaryDirectory() as directory:
        files = exports.MISSING["base"].files()
        make_tree(directory, files | dict.fromkeys(("include/geo/a.h", "a.cpp"), data))
        Path(directory, "CMakeLists.txt").write_bytes(exports.CMAKE.encode() + data)
        tree = open_directory(Path(directory), directory)
        scanner = Scanner(InProcess())
        scanner.start(tree, None, sources=True)
        subject = Subject(tree, [], Options(family="headers"), frozenset(), scanner, print)
        for check in all_checks():
            if "headers" in check.rules[0].families:
                list(check.run(subject))
        assert "internal fault" not in str([each.contents for each in tree.members.values()])


class InProcess:
    """A pool that runs each call at once, where the fuzzer can see it."""

    jobs = 1

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


def python(data):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "module.py").write_bytes(data)
        tree = open_directory(Path(directory), directory)
        tree.members["module.py"].contents = scan.Contents(may_load_libraries=True)
        graph = Simulation(Site(tree, [], None), ()).usage.graph(System(Format.PE, "x86_64"))
        (module,) = graph.sources.modules.values()
        return [*graph.route(module), *graph.route(module).latent]


def imports(data):
    with tempfile.TemporaryDirectory() as directory:
        files = dict.fromkeys(("pkg/__init__.py", "pkg/a.py"), data)
        wheel = open_wheel(make_wheel(directory, files), "pkg")
        scanner = Scanner(InProcess())
        scanner.start(wheel, None, sources=False)
        graph = Simulation(Site(wheel, [], scanner), ()).usage.graph(System(Format.ELF, "x86_64"))
        found = PackageImports(graph.sources, graph.machine)
        return [*found.lost(bool), *map(found.always_importing, found.foreign_names)]


TARGETS = {
    "elf": binary,
    "macho": binary,
    "pe": binary,
    "export-trie": lambda data: symbol_tables.walk_exports(data, [Need("a")]),
    "signature": lambda data: signature.find_fault(window(data), 0, len(data)),
    "fatbin": lambda data: cuda.list_code(window(data)),
    "offload-bundle": lambda data: hip.list_code(window(data)),
    "sycl": lambda data: sycl.list_code(window(data)),
    "metal": metal.read_header,
    "imports": imports,
    "symbol-name": lambda data: demangling.qualified_name(data.decode(errors="replace")),
    "source": source,
    "project": project,
    "condition": lambda data: expressions.evaluate(
        data.decode("latin-1"), expressions.MacroEnvironment()
    ),
    "python": python,
    "record": record.parse,
    "archive": archive,
}


def seeds(cc):
    """For each target, small valid inputs."""

    def built(*targets):
        return [with_library(cc, t)[extension_path(t)] for t in targets]

    elf, macho = (
        built(toolchain.LINUX, toolchain.LINUX_32),
        built(toolchain.MACOS, toolchain.MACOS_INTEL),
    )
    signed = macho[0].read_bytes()
    wheel = make_wheel(cc.root, {"pkg/a.py": "a = 1\n" * 9}, requires=["torch>=2; os_name=='nt'"])
    snippets = (int64.HEALTHY, int64.REJECTED, streams.GUARDED, streams.HEALTHY)
    return {
        "elf": [path.read_bytes() for path in elf],
        "macho": [signed, toolchain.universal(*macho)],
        "pe": [path.read_bytes() for path in built(toolchain.WINDOWS)],
        "export-trie": [b"\0\1_a\0\6\4\x08\1b\0\0"],
        "signature": [signed[signed.index(b"\xfa\xde\x0c\xc0") :] + bytes(1 << 16)],
        "fatbin": [gpu.fatbin("sm_90a", "compute_80")],
        "offload-bundle": [gpu.bundle("gfx942", compressed_as=form) for form in (None, 2, 3)],
        "sycl": [gpu.sycl_archive("12.60.7", "20.1.0")],
        "metal": [gpu.metal_library(14)],
        "imports": [b"import os, x\nfrom . import (a, b)\ntry:\n  import pkg.c\nexcept: pass\n"],
        "symbol-name": [b"_ZNK2at10TensorBase8data_ptrIlEEPT_v", b"?add@core@@YAHH@Z"],
        "source": [str(text).encode() for group in snippets for text in _texts(group)],
        "project": [
            *(case.files()[exports.HEADER].encode() for case in exports.MISSING.values()),
            *((conversions.TYPES + text).encode() for _, text, _ in conversions.REJECTED.values()),
            *(text.encode() for text in conversions.MISCOMPUTED.values()),
            *((conversions.TYPES + text).encode() for text in conversions.HEALTHY.values()),
            b'set(A "${B} c" d)\nif(X)\nforeach(i ${A})\n'
            b"add_library(${i} a.cpp)\nendforeach()\nendif()",
        ],
        "condition": [b"defined(A) && (B << 2) >= 0x10UL ? sizeof(long) == 8 : !C"],
        "python": [b"import ctypes\nfor n in ['a']:\n    ctypes.CDLL(f'lib{n}.so')\n"],
        "record": [record_for({"a,b.py": b""}, "pkg-1.0.dist-info")],
        "archive": [wheel.read_bytes()],
    }


def _texts(group):
    for item in group.values() if isinstance(group, dict) else group:
        yield from [item] if isinstance(item, str) else (x for x in item if isinstance(x, str))
