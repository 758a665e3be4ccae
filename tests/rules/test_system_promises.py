"""What the interpreter, the C library, the processor and other packages give a binary."""

import importlib.machinery
import sys

import pytest

from fixtures.projects import extension_path, needing, torch_files
from fixtures.reading import dlopen_error, on_linux, only, verdicts
from fixtures.toolchain import LINUX, MACOS, MUSL, WINDOWS

HOST = "cp{0}{1}-cp{0}{1}".format(*sys.version_info)
VERSION = "{}{}".format(*sys.version_info)
IMPORTING = {"pkg/__init__.py": "from . import ext"}
THREAD_LOCAL = "__thread char buffer[%d]; EXPORT char *get(void) { return buffer; }"
INITIAL_EXEC = ("-ftls-model=initial-exec",)


@on_linux
@pytest.mark.parametrize(
    "suffix",
    [
        ".so",
        ".abi3.so",
        ".abi3t.so",
        ".so.1.0",
        ".pypy310-pp73-x86_64-linux-gnu.so",
        *(f".cpython-{VERSION}{rest}" for rest in (".so", "-x86_64-linux-gnu.so")),
        *(f".cpython-{VERSION}{flag}-x86_64-linux-gnu.so" for flag in "dt"),
    ],
)
def test_suffixes_against_this_interpreter_s_list(cc, wheel, check, suffix):
    path = wheel({f"pkg/ext{suffix}": cc.extension(LINUX), **IMPORTING}, python=HOST)
    is_found = suffix in importlib.machinery.EXTENSION_SUFFIXES
    assert verdicts(check(path)) == ({} if is_found else {"extension-name": "error"})


def test_a_module_with_a_library_s_suffix_may_be_opened_by_path(cc, wheel, check):
    files = {"pkg/ext.dll": cc.extension(WINDOWS)}
    assert verdicts(check(wheel(files, platform=WINDOWS.tag))) == {"extension-name": "error"}
    files["pkg/__init__.py"] = "import ctypes\nctypes.PyDLL(__path__[0] + '/ext.dll')"
    assert verdicts(check(wheel(files, platform=WINDOWS.tag))) == {}


def test_an_abi3_wheel_needs_a_build_for_each_python_that_it_admits(cc, wheel, check):
    files = {f"pkg/ext.cpython-{v}-x86_64-linux-gnu.so": cc.extension(LINUX) for v in (39, 310)}
    assert "3.11" in only(check(wheel(files, python="cp39-abi3")), "extension-name").message
    assert verdicts(check(wheel(files, python="cp39-abi3", requires_python="<3.11"))) == {}


def test_free_threaded_builds(cc, wheel, check):
    def verdict(python, *calls, suffix=".abi3.so"):
        files = {f"pkg/ext{suffix}": cc.extension(LINUX, calls=calls)}
        return verdicts(check(wheel(files, python=python)))

    assert verdict("cp313-cp313t", "_Py_Dealloc") == {"built-for-the-gil": "error"}
    assert verdict("cp313-cp313t", "_Py_Dealloc", "_Py_DecRefShared") == {}
    assert verdict("cp313-cp313", "_Py_Dealloc") == {}
    assert verdict("cp313-cp313", "_Py_DecRefShared") == {"symbol-missing": "error"}
    assert verdict("cp315-cp315t") == {"extension-name": "error"}
    assert verdict("cp315-cp315t", suffix=".abi3t.so") == {}


def test_a_tag_for_two_systems_needs_a_build_for_each(cc, wheel, check):
    files, tag = {"pkg/ext.pyd": cc.extension(WINDOWS)}, f"{LINUX.tag}.{WINDOWS.tag}"
    assert verdicts(check(wheel(files, platform=tag))) == {"wrong-architecture": "error"}
    files["pkg/ext.so"] = cc.extension(LINUX)
    assert check(wheel(files, platform=tag)).exit_status == 0


@on_linux
@pytest.mark.parametrize(("size", "flags"), [(8, INITIAL_EXEC), (65536, INITIAL_EXEC), (65536, ())])
def test_static_tls_against_glibc(cc, wheel, check, size, flags):
    path = wheel({extension_path(): cc.extension(LINUX, source=THREAD_LOCAL % size, cflags=flags)})
    fails = "static TLS" in dlopen_error(path, extension_path())
    assert fails == (size > 8 and bool(flags))
    assert verdicts(check(path)) == ({"static-tls": "error"} if fails else {})


@on_linux
def test_isa_notes(host, wheel, check):
    def report(*flags, **options):
        module = host.module("ext", flags=("-shared", *flags))
        path = wheel({f"pkg/{module.name}": module}, python=HOST, platform="linux_x86_64")
        return verdicts(check(path, **options))

    assert report("-Wl,-z,x86-64-v2") == report("-Wl,-z,x86-64-v3", cpu="x86-64-v3") == {}
    assert report("-Wl,-z,x86-64-v3") == {"cpu-too-new": "error"}


@pytest.mark.parametrize(
    ("function", "platform", "severity"),
    [
        ("strlcpy", "manylinux_2_28_x86_64", "error"),
        ("strlcpy", "manylinux_2_39_x86_64", None),
        ("shm_open", "manylinux_2_28_x86_64", "warning"),
        ("shm_open", "manylinux_2_34_x86_64", None),
        ("reallocarray", "musllinux_1_1_x86_64", "error"),
        ("reallocarray", "musllinux_1_2_x86_64", None),
    ],
)
def test_symbols_by_the_release_that_added_them(cc, wheel, check, function, platform, severity):
    target = MUSL if "musl" in platform else LINUX
    files = {extension_path(target): cc.extension(target, calls=[function])}
    expected = {"system-symbol": severity} if severity else {}
    assert verdicts(check(wheel(files, platform=platform))) == expected


@pytest.mark.parametrize(
    ("target", "library", "function", "other"),
    [
        (LINUX, "libz.so.1", "zcalloc", "compressBound"),
        (MACOS, "/usr/lib/libc++.1.dylib", "_ZNSt3__113__hash_memoryEPKvm", "_ZSt9terminatev"),
    ],
)
def test_what_only_some_systems_export(cc, wheel, check, target, library, function, other):
    source = "".join(f"EXPORT int {name}(void) {{ return 1; }}" for name in (function, other))
    stub = cc.build(target, library.rpartition("/")[2], source, own_name=library)
    for name, expected in ((function, {"system-symbol": "warning"}), (other, {})):
        files = {extension_path(target): cc.extension(target, calls=[name], links=[stub])}
        assert verdicts(check(wheel(files, platform=target.tag))) == expected


@on_linux
def test_a_static_libstdcxx_must_be_hidden(host, wheel, check):
    def verdict(*flags):
        links = ["-Wl,-u,_ZNSt6locale7classicEv", "-l:libstdc++.a", *flags]
        module = host.module("ext", links=links)
        return verdicts(check(wheel({"pkg/ext.so": module}, platform="linux_x86_64")))

    assert verdict() == {"exported-libstdcxx": "warning"}
    assert verdict("-Wl,--exclude-libs,ALL") == {}


def test_the_constexpr_mutex(cc, wheel, check):
    def is_reported(dll, *calls):
        source = (
            "EXPORT int _Mtx_lock(void) {return 0;} EXPORT int _Mtx_init_in_situ(void) {return 0;}"
        )
        runtime = cc.build(WINDOWS, dll, source)
        files = {extension_path(WINDOWS): cc.extension(WINDOWS, calls=calls, links=[runtime])}
        files |= {f"pkg/{dll}": runtime} if "-" in dll else {}
        return "constexpr-mutex" in verdicts(check(wheel(files, platform=WINDOWS.tag)))

    assert is_reported("msvcp140.dll", "_Mtx_lock")
    assert not is_reported("msvcp140.dll", "_Mtx_lock", "_Mtx_init_in_situ")
    assert not is_reported("msvcp140-0123abcd.dll", "_Mtx_lock")


def test_two_openmp_runtimes(cc, wheel, check):
    def bundling(target, name, **more):
        files = needing(cc, target, name, rpath=(target.origin,))
        files[f"pkg/{name}"] = cc.build(target, name, "EXPORT int used(void) { return 1; }")
        return wheel(files, platform=target.tag, **more)

    torch = wheel(torch_files(cc.library(MACOS, "omp")), name="torch", platform=MACOS.tag)
    second = {"second-openmp": "warning"}
    assert verdicts(check(bundling(MACOS, "libomp.dylib"))) == {}
    assert verdicts(check(bundling(MACOS, "libomp.dylib"), with_paths=(torch,))) == second
    assert verdicts(check(bundling(MACOS, "libomp.dylib", requires=["torch>=2.6"]))) == second
    assert verdicts(check(bundling(LINUX, "libgomp-0123abcd.so.1", requires=["torch"]))) == {}


NUMPY_1 = "numpy.core._multiarray_umath _ARRAY_API module compiled against ABI version"


@pytest.mark.parametrize(
    ("text", "python", "requires", "severity"),
    [
        (NUMPY_1, "cp311-cp311", "numpy>=1.7", "error"),
        (NUMPY_1, "cp311-cp311", "scipy", "warning"),
        (NUMPY_1, "cp311-cp311", "numpy>=1.7,<2", None),
        (NUMPY_1, "cp38-cp38", "numpy", None),
        (f"{NUMPY_1} numpy._core._multiarray_umath", "cp311-cp311", "numpy", None),
        ("numpy.core.multiarray _ARRAY_API", "cp311-cp311", "numpy", "warning"),
    ],
)
def test_a_build_for_numpy_1(cc, wheel, check, text, python, requires, severity):
    source = f'EXPORT const char text[] = "{text}";'
    files = {"pkg/ext.so": cc.extension(LINUX, source=source, calls=["PyCapsule_GetPointer"])}
    expected = {"numpy-abi": severity} if severity else {}
    assert verdicts(check(wheel(files, python=python, requires=[requires]))) == expected
