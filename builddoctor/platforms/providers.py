"""Well-known libraries that a wheel may use without shipping them, and where they come from."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms.file_patterns import stem


class Origin(enum.Enum):
    """Where users get a provider's libraries."""

    # A framework's wheel, and nowhere else. Importing the framework loads them.
    WHEEL = enum.auto()
    DRIVER = enum.auto()
    # A wheel, or a package that users commonly install.
    PACKAGE = enum.auto()
    # Microsoft's Visual C++ Redistributable.
    REDISTRIBUTABLE = enum.auto()
    # A compiler's installation, which users do not have.
    COMPILER = enum.auto()


class GpuRuntime(NamedTuple):
    """A toolkit's runtime: a pattern that finds its major version, and its name in version.py."""

    name: str
    library: str
    variable: str


@dataclass(frozen=True, eq=False)
class Provider:
    """A family of well-known libraries. A framework's `name` is that of its distribution."""

    name: str
    origin: Origin
    # A pattern for the stems of its libraries, and globs for the distributions that bring them.
    libraries: str
    distributions: tuple[str, ...] = ()
    # What its own symbols look like. A framework has others besides.
    symbols: str | None = None
    # It is installed whole, from its vendor, on any operating system.
    toolkit: bool = False
    never_bundle: bool = False
    # A pattern for the stems that only an environment for a GPU has.
    gpu_libraries: str = ""
    runtime: GpuRuntime | None = None
    # Where its wheels install, below site-packages.
    install_directory: str | None = None
    # Distributions that hold no libraries, and only require those that do.
    metapackages: tuple[str, ...] = ()
    # Each library is in a distribution that is named after it.
    split_by_library: bool = False

    # Frameworks only. What importing it loads for the whole process, so that no link is needed.
    loads_globally: tuple[Provider, ...] = ()
    # Patterns for the symbols that change with each minor version, and for those that do not.
    unstable_symbols: str = ""
    stable_symbols: str = ""
    # A pattern for the templates that it has for int64_t, and for no other name of that type.
    int64_accessor: str = ""
    # By the stem of the library that each belongs to.
    export_macros: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_framework(self) -> bool:
        return self.origin is Origin.WHEEL

    def brought_by(self, distributions: Iterable[str]) -> list[str]:
        globs = self.distributions
        return sorted(name for name in distributions if any(fnmatchcase(name, g) for g in globs))

    def owns(self, symbol: str) -> bool:
        return self.symbols is not None and re.match(self.symbols, symbol) is not None

    def may_export(self, symbol: str) -> bool:
        return self.symbols is None or self.is_framework or self.owns(symbol)


CUDA = Provider(
    "the CUDA libraries",
    Origin.PACKAGE,
    r"cu(?:dart|blas|dnn|fft|rand|solver|sparse|pti|file|tensor|dss|dla)\w*|nccl|npp\w*"
    r"|nv(?:rtc|jpeg|jitlink|toolsext|shmem|vm|fatbin|blas|comp|infer|onnxparser|perf)[\w-]*",
    ("nvidia-*", "cuda-*", "tensorrt*", "cutensor*", "torch"),
    r"_*cu(?:da|blas|dnn|fft|rand|solver|sparse|pti|tensor|dss|dla|[A-Z])|p?nccl|npp|_*nv"
    r"|create(?:Infer|Nv)|(?:get|init)\w*Infer|getPlugin|getBuilder|_ZN?K?\d+nv",
    toolkit=True,
    never_bundle=True,
    gpu_libraries=".*",
    runtime=GpuRuntime("CUDA", r"(?:lib)?cudart(?:-\w+)?(?:\.so\.(\d+)|64_(\d\d)\d?[-.])", "cuda"),
    install_directory="nvidia",
    metapackages=("cuda-toolkit",),
    split_by_library=True,
)
ROCM = Provider(
    "the ROCm libraries",
    Origin.PACKAGE,
    r"amdhip64\w*|amd_(?:comgr|smi)\w*|hsa[\w-]*|hip(?:blas|rtc|sparse|solver|fft|rand)[\w-]*"
    r"|roc(?:blas|sparse|solver|fft|rand|m[_-]|tx|tracer|profiler|jpeg|decode)[\w-]*|rccl|miopen"
    r"|migraphx\w*",
    ("rocm*", "torch"),
    r"_*hip|roc|rsmi|hsa_|amd|miopen|migraphx|p?nccl|_ZN?K?\d+(?:hip|roc|migraphx)",
    toolkit=True,
    never_bundle=True,
    gpu_libraries=".*",
    runtime=GpuRuntime("ROCm", r"(?:lib)?amdhip64(?:-\w+)?(?:\.so\.(\d+)|_(\d+)[-.])", "hip"),
    metapackages=("rocm",),
)
OPENMP = Provider(
    "an OpenMP runtime",
    Origin.PACKAGE,
    r"gomp|omp|iomp5(?:md)?",
    ("intel-openmp", "torch"),
    r"GOMP_|GOACC_|omp_|acc_|_*kmp",
)
TORCH_CXX_SYMBOLS = (
    r"_Z(?:T[VISTC]|GV|Z|Thn\d+_)*N[KRO]*(?:2at|3c10|4c10d|5torch|6caffe2)"
    r"|\?[^Y]*?@(?:at|c10|c10d|torch|caffe2)@@|\??THP[A-Z]|_Z\d+THP[A-Z]"
)
TORCH_STABLE_SYMBOLS = r"aoti_torch_|torch_[a-z]"
TORCH_EXPORT_MACROS = {
    "c10": "C10_API",
    "c10_cuda": "C10_CUDA_API",
    "c10_hip": "C10_HIP_API",
    "c10_xpu": "C10_XPU_API",
    "torch_cpu": "TORCH_API",
    "torch_cuda": "TORCH_CUDA_CPP_API",
    "torch_hip": "TORCH_HIP_CPP_API",
    "torch_xpu": "TORCH_XPU_API",
    "torch_python": "TORCH_PYTHON_API",
}
TORCH = Provider(
    "torch",
    Origin.WHEEL,
    r"(?:torch|c10)(?:_(?:cpu|cuda\w*|hip|xpu|python|global_deps))?|shm|caffe2\w*",
    ("torch",),
    f"{TORCH_CXX_SYMBOLS}|{TORCH_STABLE_SYMBOLS}",
    never_bundle=True,
    gpu_libraries=r"(?:torch|c10)_(?:cuda|hip|xpu)\w*",
    install_directory="torch",
    loads_globally=(CUDA, ROCM, OPENMP),
    unstable_symbols=TORCH_CXX_SYMBOLS,
    stable_symbols=TORCH_STABLE_SYMBOLS,
    int64_accessor=r"at::Tensor(?:Base)?::(?:(?:const_|mutable_)?data_ptr|item)",
    export_macros=TORCH_EXPORT_MACROS,
)
ONEAPI = Provider(
    "Intel's oneAPI libraries",
    Origin.PACKAGE,
    r"mkl_\w+(?:\.\d)?|sycl\d*|svml\w*|imf|intlc|irng|mmd|ccl|tbb\w*|pti_view"
    r"|ur_(?:loader|adapter_\w+|win_proxy_loader)",
    ("mkl*", "onemkl-*", "intel-*", "dpcpp-*", "oneccl*", "tbb", "torch"),
    toolkit=True,
    gpu_libraries=r"sycl\d*|ur_\w+|svml|imf|intlc|irng",
)
MPI = Provider(
    "MPI", Origin.PACKAGE, r"mpi(?:ch|_\w+|cxx|fort)?|msmpi|impi|pmix?|open-\w+", toolkit=True
)
JAVA = Provider("Java", Origin.PACKAGE, "jvm|jawt", toolkit=True)
FFMPEG = Provider(
    "FFmpeg",
    Origin.PACKAGE,
    r"(?:av(?:codec|format|util|filter|device)|sw(?:scale|resample))(?:-\d+)?",
    symbols="av|sw[sr]",
    toolkit=True,
)
CAPTURE = Provider("pcap", Origin.PACKAGE, "w?pcap|packet", toolkit=True)
CXX_RUNTIME = Provider(
    "the C++ runtime",
    Origin.PACKAGE,
    r"(?:std)?c\+\+(?:abi|_shared)?",
    symbols=r"_Z(?:T[VISTCH]|GV|GTt|T[hv]\w+?_)*(?:N?K?S[tabsiod]|N?K?\d+__(?:gnu|cxx)|n[wa]|d[la]"
    r"|P?K?D?[a-z]$)|__(?:cxa|gxx|dynamic_cast|once)",
)
ZLIB_SYMBOLS = r"(?:in|de)flate|gz|(?:un)?compress|crc32|adler32|zlib|zError|get_crc_table"
PROVIDERS = (
    TORCH,
    Provider(
        "a GPU driver",
        Origin.DRIVER,
        r"cuda|nvcuda|nvidia-[\w-]+|nvml|nvcuvid|nvapi(?:64)?|nvencodeapi(?:64)?|nvoptix"
        r"|ze_loader|opencl|vulkan(?:-1)?|drm(?:_\w+)?",
        symbols=r"cu[A-Z]|cuvid|nv|Nv|ze[A-Zstl]|cl[A-Z]|vk[A-Z]|drm[A-Z]|amdgpu_",
    ),
    CUDA,
    ROCM,
    OPENMP,
    ONEAPI,
    MPI,
    JAVA,
    FFMPEG,
    CAPTURE,
    Provider(
        "a compiler",
        Origin.COMPILER,
        r"omp140d?\.\w+|stdc\+\+-6|gcc_s_\w+-1|winpthread-1|gomp-1|gfortran-\d|quadmath-0|ssp-0"
        r"|cygwin1|msys-2\.0",
    ),
    Provider(
        "the Visual C++ runtime",
        Origin.REDISTRIBUTABLE,
        r"(?:msvc[pr]|vcomp|concrt|vccorlib|vcamp|vcruntime|mfcm?)\d{2,3}(?:ud?|d|_\w+|d_\w+)?"
        r"|ucrtbased",
    ),
    CXX_RUNTIME,
    Provider("the unwinder", Origin.PACKAGE, "gcc_s|unwind", (), "_Unwind|unw_|_U"),
    Provider("zlib", Origin.PACKAGE, "z", (), ZLIB_SYMBOLS),
    Provider("expat", Origin.PACKAGE, "expat", (), "XML_"),
    Provider("libcrypt", Origin.PACKAGE, "crypt", (), "x?crypt|encrypt|setkey"),
    Provider(
        "a system package",
        Origin.PACKAGE,
        r"ssl|crypto|curl|odbc\w*|iodbc|fabric|efa|uc[mpst]"
        r"|ibverbs|rdmacm|mlx\d|numa|hwloc|gfortran|quadmath|atomic|openblas|blas|lapack"
        r"|sox|pq|mysqlclient"
        r"|mariadb|sqlite3|krb5\w*|gssapi\w*|com_err|k5crypto|sasl2|l(?:dap|ber)\S*|bz2|lzma|zstd"
        r"|ffi|uuid|tinfo|n?cursesw?|readline|edit|xml2|xslt|iconv|intl|udev|usb-1\.0|systemd|dbus-1"
        r"|asound|pulse[\w-]*|jack|portaudio|sndfile|x(?:cb|kb)[\w-]*|x11[\w-]*|wayland-\w+|gbm"
        r"|x(?:i|t|au|dmcp|ss|tst|mu|ft|fixes|randr|cursor|inerama|composite|damage|xf86vm|kbfile)"
        r"|egl|gl|glu|glx|opengl|glesv\d|glut|osmesa|fontconfig|freetype|harfbuzz|cairo[\w-]*"
        r"|(?:gtk|gdk|gio|gmodule|glib|gobject|gthread|gst|pango|atk)[\w.-]*|cups|nss\w*|nspr4"
        r"|smime3|pl[cd]s?4|pcsclite|aio|cap|selinux|speechd|brotli\w+|elf|dw"
        r"|va(?:-\w+)?|keyutils|heif|t(?:cl|k)\d[\d.t]*",
    ),
)
FRAMEWORKS = tuple(provider for provider in PROVIDERS if provider.is_framework)
GPU_RUNTIMES = tuple(provider.runtime for provider in PROVIDERS if provider.runtime)
BY_DIRECTORY = {item.install_directory: item for item in PROVIDERS if item.install_directory}
DEBUG_RUNTIME = lazy(r"[a-z]+\d+(?:_\d|_threads)?u?d(?:_\w+)?|ucrtbased")
# Loaded by many unrelated packages, which all get whichever copy came first.
COMMON_RUNTIME = lazy(
    r"lib(?:stdc\+\+|gcc_s|gomp|omp|iomp5|gfortran|quadmath|openblas|ssl|crypto|z|c\+\+|c\+\+abi)"
    r"(?:\.so(?:\.\d+){0,2}|(?:\.\d+)?\.dylib)"
    r"|(?:(?:msvcp|vcomp|concrt)140\w*|libiomp5md|libstdc\+\+-6|libgcc_s_\w+-1|libgomp-1)\.dll"
)
# How the headers start that projects often include in quotes, as if their own.
HEADER_PREFIXES = lazy(
    "cuda|cublas|cudnn|cufft|cufile|curand|cusolver|cusparse|cupti|nccl|nv|device_|driver_types"
    "|vector_types|hip|roc|mkl|mpi|cblas|lapack|zlib|zstd|lz4|png|jpeglib|sqlite3|gmp|SDL"
)
# The word in a distribution's name, where it is not the library's.
DISTRIBUTION_WORDS = {"cudart": "runtime", "nvtoolsext": "nvtx", "iomp": "openmp"}
# Common requirements that install no libraries under any other name than their own.
KNOWN_LAYOUTS = frozenset(
    ("numpy", "scipy", "pandas", "torch", "packaging", "setuptools", "typing-extensions", "pytest")
)
VAGUE_WORDS = {"python", "lib", "libs", "lib64", "core", "bin", "the", "data", "build", "utils"}


@functools.lru_cache(maxsize=4096)
def provider_of(library: str) -> Provider | None:
    name = stem(library)
    return next((item for item in PROVIDERS if re.fullmatch(item.libraries, name)), None)


def origin_of(library: str) -> Origin | None:
    provider = provider_of(library)
    return provider.origin if provider else None


def frameworks_of(libraries: Iterable[str]) -> list[Provider]:
    """The frameworks that any of these libraries belong to."""
    found = set(map(provider_of, libraries))
    return [framework for framework in FRAMEWORKS if framework in found]


def framework_owning(symbol: str) -> Provider | None:
    return next((framework for framework in FRAMEWORKS if framework.owns(symbol)), None)


def is_gpu_library(library: str) -> bool:
    provider = provider_of(library)
    return provider is not None and re.fullmatch(provider.gpu_libraries, stem(library)) is not None


def resembles(name: str, distribution: str) -> bool:
    """Whether a library or directory is named after a distribution: libarrow, pyarrow."""
    ours = {DISTRIBUTION_WORDS.get(word, word) for word in _words(stem(name))}
    return not ours.isdisjoint(_words(distribution))


def _words(name: str) -> set[str]:
    parts = set(re.split(r"[^a-z0-9]+", name))
    parts |= {re.sub(r"\d.*", "", part) for part in parts}
    parts |= {part.removeprefix(prefix) for part in parts for prefix in ("py", "lib")}
    return {part for part in parts if len(part) > 2 and not part.isdigit()} - VAGUE_WORDS
