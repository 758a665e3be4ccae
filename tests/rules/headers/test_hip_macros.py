import pytest

from fixtures.headers.export_macros import (
    BOTH_MACROS,
    CUDA_MACRO,
    HELPERS,
    TABLE,
    hip_source,
    switched,
    table,
)
from fixtures.toolchain import LINUX, WINDOWS

MACROS, KERNEL = "pkg/macros.h", "pkg/hip/kernel.cpp"
SECOND_CUDA_MACRO = switched("PKG_CUDA_CU_API", "PKG_CUDA_BUILD")
# The files, and the macro at fault.
FAULTY = {
    "not in the table": ({MACROS: BOTH_MACROS, TABLE: table()}, "PKG_CUDA_API"),
    "commented out of the table": (
        {MACROS: BOTH_MACROS, TABLE: table() + '# ("PKG_CUDA_API", "PKG_HIP_API")\n'},
        "PKG_CUDA_API",
    ),
    "only the flag is converted": (
        {MACROS: CUDA_MACRO, TABLE: table(PKG_CUDA_BUILD="PKG_HIP_BUILD")},
        "PKG_CUDA_API",
    ),
    "converted to nothing": (
        {MACROS: CUDA_MACRO, TABLE: table(PKG_CUDA_API="PKG_HIP_API")},
        "PKG_CUDA_API",
    ),
    "one twin for two": ({MACROS: BOTH_MACROS + SECOND_CUDA_MACRO}, "PKG_CUDA_CU_API"),
    "twin with the CUDA flag": (
        {MACROS: CUDA_MACRO + switched("PKG_HIP_API", "PKG_CUDA_BUILD")},
        "PKG_HIP_API",
    ),
    "left in a HIP source": (
        {MACROS: BOTH_MACROS, KERNEL: hip_source("PKG_CUDA_API")},
        "PKG_CUDA_API",
    ),
    "flag only in CMake": (
        {
            MACROS: CUDA_MACRO,
            "kernel.hip": hip_source("PKG_CUDA_API"),
            "CMakeLists.txt": "target_compile_definitions(pkg_hip PRIVATE PKG_HIP_BUILD)",
        },
        "PKG_CUDA_API",
    ),
    "CMake's own flags": (
        {
            MACROS: BOTH_MACROS.replace("PKG_CUDA_BUILD", "cuda_EXPORTS").replace(
                "PKG_HIP_BUILD", "hip_EXPORTS"
            ),
            TABLE: table(),
        },
        "PKG_CUDA_API",
    ),
    "undefined": ({MACROS: CUDA_MACRO, KERNEL: hip_source("PKG_HIP_API")}, "PKG_HIP_API"),
}
HEALTHY = {
    "repaired": {MACROS: BOTH_MACROS, KERNEL: hip_source("PKG_HIP_API")},
    "converted to another name": {
        MACROS: BOTH_MACROS + SECOND_CUDA_MACRO,
        TABLE: table(PKG_CUDA_API="PKG_HIP_API", PKG_CUDA_CU_API="PKG_HIP_API"),
        KERNEL: hip_source("PKG_CUDA_API"),
    },
    "one flag for both": {MACROS: CUDA_MACRO, TABLE: table(), KERNEL: hip_source("PKG_CUDA_API")},
    "either flag": {
        MACROS: HELPERS + "#if defined(PKG_CUDA_BUILD) || defined(PKG_HIP_BUILD)\n"
        "#define PKG_CUDA_API GIVE\n#else\n#define PKG_CUDA_API TAKE\n#endif\n",
        KERNEL: hip_source("PKG_CUDA_API"),
    },
    "header converted whole": {
        "pkg/cuda/macros.h": CUDA_MACRO,
        TABLE: table(),
        "CMakeLists.txt": "-DPKG_HIP_BUILD",
    },
    "header not yet converted": {
        MACROS: CUDA_MACRO,
        KERNEL: "#include <pkg/hip/macros.h>\nPKG_HIP_API int launch();\n",
    },
    "a ship": {MACROS: BOTH_MACROS, "pkg/ship/chip.cpp": hip_source("PKG_CUDA_API")},
}


@pytest.fixture(scope="module")
def found(by_case):
    return by_case({name: files for name, (files, _) in FAULTY.items()} | HEALTHY)


@pytest.mark.parametrize("name", FAULTY)
def test_fault_names_its_macro(name, found):
    [finding] = found[name]
    assert finding.rule == "export-macro-unmapped"
    assert finding.details["macros"] == [FAULTY[name][1]]


@pytest.mark.parametrize("name", HEALTHY)
def test_look_alike_is_not_accused(name, found):
    assert not found[name]


def test_only_windows_rejects_the_cuda_macro_in_a_hip_build(judge):
    def build(files, target):
        return judge.compile(judge.lay_out(files), KERNEL, target.triple, "-DPKG_HIP_BUILD")

    faulty = FAULTY["left in a HIP source"][0]
    assert "dllimport cannot be applied" in build(faulty, WINDOWS)
    assert not build(faulty, LINUX)
    assert "PKG_HIP_API" in build(FAULTY["undefined"][0], LINUX)
    assert not build(HEALTHY["repaired"], WINDOWS)
