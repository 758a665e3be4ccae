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
from builddoctor.platforms.file_patterns import has_repair_hash, stem
from builddoctor.platforms.systems import words


class Origin(enum.Enum):
    """Where users get a provider's libraries."""

    # A framework's wheel, and nowhere else. Importing the framework loads them.
    WHEEL = enum.auto()
    DRIVER = enum.auto()
    # A vendor's installation or its wheels. It cannot be bundled.
    TOOLKIT = enum.auto()
    # It is bundled like any other library, and is here for its symbols or its distributions.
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
    # The exact stems of its libraries, and globs for the distributions that bring them.
    libraries: str
    distributions: tuple[str, ...] = ()
    # What its own symbols look like. A framework has others besides.
    symbols: str | None = None
    # A pattern for the stems that only a build for a GPU has.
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
    # A pattern for the symbols that change with each minor version.
    unstable_symbols: str = ""
    # A pattern for the templates that it has for int64_t, and for no other name of that type.
    int64_accessor: str = ""
    # By the stem of the library that each belongs to.
    export_macros: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_framework(self) -> bool:
        return self.origin is Origin.WHEEL

    @property
    def can_be_bundled(self) -> bool:
        return self.origin not in (Origin.WHEEL, Origin.DRIVER, Origin.TOOLKIT)

    def brought_by(self, distributions: Iterable[str]) -> list[str]:
        globs = self.distributions
        return sorted(name for name in distributions if any(fnmatchcase(name, g) for g in globs))

    def owns(self, symbol: str) -> bool:
        return self.symbols is not None and re.match(self.symbols, symbol) is not None

    def may_export(self, symbol: str) -> bool:
        return self.symbols is None or self.is_framework or self.owns(symbol)


CUDA = Provider(
    "the CUDA libraries",
    Origin.TOOLKIT,
    """cudart cublas cublaslt cufft cufftw cufftmp curand cusolver cusolvermg cusolvermp cusparse
    cusparselt cupti cufile cufile_rdma cutensor cutensormg cudss cudla nccl nvblas nvrtc
    nvrtc-builtins nvjitlink nvfatbin nvvm nvtoolsext nvjpeg nvjpeg2k nvtiff nvimgcodec nvcomp
    nvperf_host nvperf_target nvshmem_host nvinfer nvinfer_plugin nvinfer_lean nvinfer_dispatch
    nvonnxparser nvparsers tensorrt_rtx tensorrt_onnxparser_rtx custatevec cutensornet cudensitymat
    cudnn cudnn_graph cudnn_ops cudnn_cnn cudnn_adv cudnn_heuristic cudnn_engines_precompiled
    cudnn_engines_runtime_compiled cudnn_ops_infer cudnn_ops_train cudnn_cnn_infer cudnn_cnn_train
    cudnn_adv_infer cudnn_adv_train nppc nppial nppicc nppidei nppif nppig nppim nppist nppisu
    nppitc npps""",
    ("nvidia-*", "cuda-*", "tensorrt*", "cutensor*", "torch"),
    r"_*cu(?:da|blas|dnn|fft|rand|solver|sparse|pti|tensor|dss|dla|[A-Z])|p?nccl|npp|_*nv"
    r"|create(?:Infer|Nv)|(?:get|init)\w*Infer|getPlugin|getBuilder|_ZN?K?\d+nv",
    runtime=GpuRuntime("CUDA", r"(?:lib)?cudart(?:-\w+)?(?:\.so\.(\d+)|64_(\d\d)\d?[-.])", "cuda"),
    install_directory="nvidia",
    metapackages=("cuda-toolkit",),
    split_by_library=True,
)
ROCM = Provider(
    "the ROCm libraries",
    Origin.TOOLKIT,
    """amdhip64 amd_comgr amd_smi hsa-runtime64 hsakmt hiprtc hiprtc-builtins hipblas hipblaslt
    hipsparse hipsparselt hipsolver hipfft hiprand hiptensor rocblas rocsparse rocsolver rocfft
    rocrand rocm-core rocm_smi64 roctx64 roctracer64 rocprofiler64 rocprofiler-register
    rocprofiler-sdk rocprofiler-sdk-roctx rocjpeg rocdecode rccl miopen migraphx migraphx_c""",
    ("rocm*", "torch"),
    r"_*hip|roc|rsmi|hsa_|amd|miopen|migraphx|p?nccl|_ZN?K?\d+(?:hip|roc|migraphx)",
    runtime=GpuRuntime("ROCm", r"(?:lib)?amdhip64(?:-\w+)?(?:\.so\.(\d+)|_(\d+)[-.])", "hip"),
    metapackages=("rocm",),
)
OPENMP = Provider(
    "an OpenMP runtime",
    Origin.PACKAGE,
    "gomp omp iomp5 iomp5md",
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
    """torch torch_cpu torch_cuda torch_cuda_cu torch_cuda_cpp torch_cuda_linalg torch_hip torch_xpu
    torch_python torch_global_deps torch_nvshmem c10 c10_cuda c10_hip c10_xpu shm caffe2 caffe2_gpu
    caffe2_nvrtc""",
    ("torch",),
    f"{TORCH_CXX_SYMBOLS}|{TORCH_STABLE_SYMBOLS}",
    gpu_libraries=r"(?:torch|c10)_(?:cuda|hip|xpu)\w*",
    install_directory="torch",
    loads_globally=(CUDA, ROCM, OPENMP),
    unstable_symbols=TORCH_CXX_SYMBOLS,
    int64_accessor=r"at::Tensor(?:Base)?::(?:(?:const_|mutable_)?data_ptr|item)",
    export_macros=TORCH_EXPORT_MACROS,
)
ONEAPI = Provider(
    "Intel's oneAPI libraries",
    Origin.TOOLKIT,
    """sycl svml svml_dispmd imf intlc irng mmd ccl pti_view ur_loader ur_win_proxy_loader
    ur_adapter_level_zero ur_adapter_opencl umf tbb tbbmalloc mkl_rt mkl_core mkl_sycl
    mkl_intel_lp64 mkl_intel_ilp64 mkl_intel_thread mkl_gnu_thread mkl_tbb_thread mkl_sequential
    mkl_sycl_blas mkl_sycl_lapack mkl_sycl_dft mkl_sycl_rng mkl_sycl_sparse mkl_sycl_vm
    mkl_sycl_stats""",
    ("mkl*", "onemkl-*", "intel-*", "dpcpp-*", "oneccl*", "tbb", "torch"),
)
CANN = Provider(
    "Huawei's CANN",
    Origin.TOOLKIT,
    """ascendcl acl_op_compiler acl_tdt_channel acl_dvpp ge_runner hccl nnopbase opapi ascendalog
    ascend_dump ascend_protobuf tiling_api msprofiler atb""",
)
MPI = Provider(
    "MPI",
    Origin.TOOLKIT,
    """mpi mpi_abi mpi_cxx mpi_mpifh mpi_usempi mpi_usempif08 mpi_usempi_ignore_tkr mpich mpichcxx
    mpichfort mpicxx mpifort pmpi msmpi impi pmi pmi2 pmix open-pal open-rte""",
)
DRIVERS = Provider(
    "a device's driver",
    Origin.DRIVER,
    """cuda nvcuda nvidia-ml nvml nvcuvid nvidia-encode nvencodeapi nvidia-opticalflow nvofapi nvapi
    nvoptix nvidia-ptxjitcompiler nvidia-nvvm ze_loader opencl vulkan vulkan-1 ascend_hal drm
    drm_amdgpu drm_intel egl opengl glx glesv2 glesv1_cm gbm va va-drm va-x11 vdpau ibverbs rdmacm
    mlx4 mlx5 efa gdrapi wpcap""",
    symbols=r"cu[A-Z]|cuvid|nv|Nv|ze[A-Zstl]|cl[A-Z]|vk[A-Z]|drm[A-Z]|amdgpu_|e?gl[A-Z]|gbm_"
    r"|va[A-Z]|_?ibv_|rdma_|mlx\d|efadv_|gdr_",
)
CXX_RUNTIME = Provider(
    "the C++ runtime",
    Origin.PACKAGE,
    "stdc++ c++ c++abi c++_shared",
    symbols=r"_Z(?:T[VISTCH]|GV|GTt|T[hv]\w+?_)*(?:N?K?S[tabsiod]|N?K?\d+__(?:gnu|cxx)|n[wa]|d[la]"
    r"|P?K?D?[a-z]$)|__(?:cxa|gxx|dynamic_cast|once)",
)
ZLIB_SYMBOLS = r"(?:in|de)flate|gz|(?:un)?compress|crc32|adler32|zlib|zError|get_crc_table"
PROVIDERS = (
    *(TORCH, DRIVERS, CUDA, ROCM, ONEAPI, CANN, MPI, OPENMP, CXX_RUNTIME),
    Provider("Java", Origin.TOOLKIT, "jvm jawt"),
    Provider(
        "a compiler",
        Origin.COMPILER,
        """omp140.x86_64 omp140.i386 omp140.aarch64 omp140d.x86_64 stdc++-6 gcc_s_seh-1 gcc_s_dw2-1
        gcc_s_sjlj-1 winpthread-1 gomp-1 gfortran-3 gfortran-5 quadmath-0 ssp-0 cygwin1 msys-2""",
    ),
    Provider("the unwinder", Origin.PACKAGE, "gcc_s unwind", (), "_Unwind|unw_|_U"),
    Provider("zlib", Origin.PACKAGE, "z", (), ZLIB_SYMBOLS),
    Provider("expat", Origin.PACKAGE, "expat", (), "XML_"),
    Provider("libcrypt", Origin.PACKAGE, "crypt", (), "x?crypt|encrypt|setkey"),
)
BY_LIBRARY = {name: provider for provider in PROVIDERS for name in provider.libraries.split()}
VISUAL_CXX = Provider("the Visual C++ runtime", Origin.REDISTRIBUTABLE, "")
VISUAL_CXX_DLL = lazy(
    r"(?:(?:msvc[pr]|vcomp|concrt|vccorlib|vcamp|vcruntime|mfcm?)\d{2,3}(?:ud?|d|_\w+|d_\w+)?"
    r"|ucrtbased)\.dll"
)
# A DLL has its version in its name: cudart64_12, nvinfer_10, sycl8.
DLL_VERSION = lazy(r"(?:32|64)?(?:_\d+)*$|\d{1,2}$")
# Every Python on macOS has loaded CoreFoundation and SystemConfiguration, and what those link.
APPLE_PROCESS_SYMBOLS = lazy(
    rf"{ZLIB_SYMBOLS}|k?(?:CF|SC)[A-Z]|_*objc_|OBJC_|sel_|class_|_*NS[A-Z]"
)
FRAMEWORKS = tuple(provider for provider in PROVIDERS if provider.is_framework)
GPU_RUNTIMES = tuple(provider.runtime for provider in PROVIDERS if provider.runtime)
BY_DIRECTORY = {item.install_directory: item for item in PROVIDERS if item.install_directory}
DEBUG_RUNTIME = lazy(r"[a-z]+\d+(?:_\d|_threads)?u?d(?:_\w+)?|ucrtbased")
# Loaded by many unrelated packages, which all get whichever copy came first. OpenMP runtimes are
# not among them: a process must have only one.
COMMON_RUNTIME = lazy(
    r"lib(?:stdc\+\+|gcc_s|gfortran|quadmath|openblas|ssl|crypto|z|c\+\+|c\+\+abi)"
    r"(?:\.so(?:\.\d+){0,2}|(?:\.\d+)?\.dylib)"
    r"|(?:(?:msvcp|concrt)140\w*|libstdc\+\+-6|libgcc_s_\w+-1)\.dll"
)
# How the headers start that projects often include in quotes, as if their own.
HEADER_PREFIXES = lazy(
    "cuda|cublas|cudnn|cufft|cufile|curand|cusolver|cusparse|cupti|nccl|nv|device_|driver_types"
    "|vector_types|hip|roc|mkl|mpi|cblas|lapack|zlib|zstd|lz4|png|jpeglib|sqlite3|gmp|SDL"
    "|Availability|Accelerate|metal_"
)
# Directories of Boost and of Apple's SDKs. A package may hold a part of one, or a wrapper for it.
FOREIGN_HEADER_DIRECTORIES = lazy(
    r"boost|os|simd|dispatch|objc|libkern|xpc|Accelerate|vecLib|Foundation|Cocoa|Security|OpenCL"
    r"|OpenGL|IOSurface|ImageIO|SystemConfiguration|Metal\w*|AVFoundation|(?:Audio|Video)Toolbox"
    r"|Core(?:Foundation|Services|Graphics|Image|Video|Media|Audio|Text|ML)"
    r"|QuartzCore|(?:App|UI|IO)Kit"
)
# The word in a distribution's name, where it is not the library's.
DISTRIBUTION_WORDS = {"cudart": "runtime", "nvtoolsext": "nvtx", "iomp": "openmp"}
DISTRIBUTION_WORDS |= {"cublaslt": "cublas", "cusolvermg": "cusolver", "cufftw": "cufft"}
DISTRIBUTION_WORDS |= dict.fromkeys(("nvinfer", "nvonnxparser"), "tensorrt")
NPP_PARTS = ("c", "ial", "icc", "idei", "if", "ig", "im", "ist", "isu", "itc", "s")
DISTRIBUTION_WORDS |= {f"npp{part}": "npp" for part in NPP_PARTS}
VAGUE_WORDS = {"python", "lib", "libs", "lib64", "core", "bin", "the", "data", "build", "utils"}


@functools.lru_cache(maxsize=4096)
def provider_of(library: str) -> Provider | None:
    """By its exact name. One that a repair tool has changed is no longer the provider's."""
    leaf, name = library.rpartition("/")[2].lower(), stem(library)
    if has_repair_hash(library):
        return None
    if VISUAL_CXX_DLL.fullmatch(leaf):
        return VISUAL_CXX
    unversioned = (name[: x.start()] for x in [DLL_VERSION.search(name)] if x and ".dll" in leaf)
    numbered = re.sub(r"_\d+$", "", name) if ".dll" in leaf else name
    return next(filter(None, map(BY_LIBRARY.get, (name, numbered, *unversioned))), None)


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


@functools.cache
def plain_modules() -> dict[str, str]:
    """For distributions that are known to lend others no library, each by its import name."""
    pairs = (word.partition("=") for word in words("plain_distributions"))
    return {module or name.replace("-", "_"): name for name, _, module in pairs}


def resembles(name: str, distribution: str) -> bool:
    """Whether a library is named after a distribution, and so is the first to download for it."""
    ours = {DISTRIBUTION_WORDS.get(word, word) for word in _words(stem(name))}
    return not ours.isdisjoint(_words(distribution))


def _words(name: str) -> set[str]:
    parts = set(re.split(r"[^a-z0-9]+", name))
    parts |= {re.sub(r"\d.*", "", part) for part in parts}
    parts |= {part.removeprefix(prefix) for part in parts for prefix in ("py", "lib")}
    return {part for part in parts if len(part) > 2 and not part.isdigit()} - VAGUE_WORDS
