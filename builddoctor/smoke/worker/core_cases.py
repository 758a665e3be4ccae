"""torch's core kernels, each written as code so that a case is its own reproducer.

A case starts with `x` on the device `d` in `dtype`, and `r`, the same values in float64 on the
CPU. `{x}` stands for `x` in the call, and for `r` in the reference. A case's name is part of its
fingerprint, so it is as fixed as a rule's.
"""

from __future__ import annotations

from typing import NamedTuple

SINGLE = ("float32",)
FLOATS = ("float32", "float64", "float16", "bfloat16")
WAVE = "torch.arange(1.0, 145.0).mul(1.7).sin().reshape(12, 12)"
# Small integers are exact in every dtype, and under TF32.
STEPS = "(torch.arange(144.0).mul(7) % 5 - 2).reshape(12, 12)"
WITH_NAN = "torch.tensor([[1.0, float('nan'), 3.0] * 11, [4.0, 6.0, 5.0] * 11])"
DFT = (
    "def dft(v, sign):\n"
    "    k = torch.arange(len(v), dtype=torch.float64)\n"
    "    return torch.exp(sign * 2j * torch.pi * k[:, None] * k / len(v)) @ (v + 0j)"
)
BESSEL = (
    "import math\n"
    "def bessel(v, n):\n"
    "    return sum((v / 2) ** (2 * k + n) / float(math.factorial(k) * math.factorial(k + n))"
    " for k in range(40))"
)
BIG = "n = [2**32 + 5, -(2**40) - 3, 2**53 + 1]\ni = torch.tensor(n).to(d)"
MOMENTS = "def moments(v):\n    return v.cpu().double().mean() + 1, v.cpu().double().std()"
BY_NAME = (
    "library = torch.library.Library('probe_by_name', 'FRAGMENT')\n"
    "library.define('negate(Tensor x) -> Tensor')\n"
    "library.impl('negate', lambda t: t.cpu().neg().to(d), torch.device(d).type.upper())"
)
# Each way of counting must see every GPU, and each index must lead to one with memory.
ENUMERATION = (
    "kind = torch.device(d).type\n"
    "module = getattr(torch, kind)\n"
    "count = module.device_count()\n"
    "counts = [getattr(torch._C, f'_{kind}_getDeviceCount')()]\n"
    "counts += [torch.accelerator.device_count()] if hasattr(torch, 'accelerator') else []\n"
    "indices = [i for i in range(count) if module.get_device_properties(i).total_memory > 0]"
)
# torch reports the version of the header that it was built with.
NCCL = (
    "import ctypes\n"
    "built, code = torch.cuda.nccl.version(), ctypes.c_int()\n"
    "ctypes.CDLL(f'libnccl.so.{built[0]}').ncclGetVersion(ctypes.byref(code))\n"
    "loaded = code.value // 10000, code.value // 100 % 100"
)
RANDOM_TOLERANCE = 0.03


class Kernel(NamedTuple):
    """A call whose result is compared with a reference, in each of some dtypes."""

    name: str
    call: str
    # By default, the same call on `r`.
    reference: str = ""
    dtypes: tuple[str, ...] = SINGLE
    values: str = WAVE
    setup: str = ""
    tolerance: float | None = None
    # It applies where this expression is true.
    condition: str = "True"


class Refusal(NamedTuple):
    """A call that may raise, but must not end the process."""

    name: str
    call: str
    must_raise: bool = False


def _fft(name: str, size: int, reference: str) -> Kernel:
    setup = f"{DFT}\nout = torch.zeros({size}, dtype=torch.complex64).to(d)"
    call = f"(torch.fft.{name}(x[0], out=out), out)[1]"
    return Kernel(f"fft.{name} with out=", call, reference, setup=setup)


def _random(name: str, call: str, mean: float, deviation: float) -> Kernel:
    reference = f"torch.tensor({mean + 1}), torch.tensor({deviation})"
    return Kernel(name, f"moments({call})", reference, setup=MOMENTS, tolerance=RANDOM_TOLERANCE)


def _gradient(name: str, loss: str, reference: str) -> Kernel:
    setup = "x.requires_grad_()"
    return Kernel(name, f"torch.autograd.grad({loss}, x)", reference, values=STEPS, setup=setup)


KERNELS = (
    Kernel("copy", "{x}.clone()", dtypes=FLOATS, tolerance=0),
    Kernel("strided copy", "{x}.t()[::2].contiguous()", tolerance=0),
    Kernel("converting copy", "{x}.to(torch.int32)", values=STEPS, dtypes=FLOATS),
    Kernel(
        "large copy",
        "big.to(d, copy=True)",
        "big",
        setup="big = torch.arange(elements, dtype=torch.int32)",
    ),
    Kernel("arithmetic", "{x} + 2, {x} * {x}[0], {x} / 3 - {x}.t()", dtypes=FLOATS),
    Kernel("elementwise", "{x}.exp(), {x}.tanh(), {x}.abs().sqrt(), {x}.relu()", dtypes=FLOATS),
    Kernel("comparison", "{x} > 0, torch.where({x} > 0, {x}, -{x})"),
    Kernel("matmul", "x @ x.t()", "(r[:, None] * r).sum(2)", FLOATS, STEPS),
    Kernel(
        "conv2d",
        "torch.conv2d(x[None, None], x[None, None, :3, :3].contiguous())[0, 0]",
        "(r.unfold(0, 3, 1).unfold(1, 3, 1) * r[:3, :3]).sum((2, 3))",
        FLOATS,
        STEPS,
    ),
    Kernel("sum", "{x}.sum(0), {x}.abs().mean(), {x}.cumsum(1)", dtypes=FLOATS, values=STEPS),
    Kernel("softmax", "{x}.softmax(1)", "r.exp() / r.exp().sum(1, keepdim=True)", FLOATS),
    Kernel(
        "reductions with NaN",
        "x.amax(1), x.amin(1), x.sum(1), x.nansum(1), x.max()",
        "[torch.tensor(v) for v in ([nan, 6], [nan, 4], [nan, 165], [44.0, 165], nan)]",
        FLOATS,
        WITH_NAN,
        "nan = float('nan')",
    ),
    Kernel(
        "min and max with indices",
        "*x.min(1), *x.max(1)",
        "[torch.tensor(v) for v in ([-1.0, 2], [2, 0], [7.0, 9], [1, 3])]",
        FLOATS,
        "torch.tensor([[3.0, 7, -1, 0], [2, 5, 4, 9]])",
    ),
    Kernel("sort", "*{x}.sort(1), *{x}.topk(3)"),
    _fft("fft", 12, "dft(r[0], -1)"),
    _fft("rfft", 7, "dft(r[0], -1)[:7]"),
    _fft("ifftn", 12, "dft(r[0], 1) / 12"),
    _fft("ihfft", 7, "dft(r[0], 1)[:7] / 12"),
    _fft("ihfftn", 7, "dft(r[0], 1)[:7] / 12"),
    Kernel(
        "i0 and i1",
        "torch.special.i0(x), torch.special.i1(x)",
        "bessel(r, 0), bessel(r, 1)",
        FLOATS,
        "torch.tensor([[-9.0, -2.5, 0.0, 0.5, 7.5, 10.0]])",
        BESSEL,
    ),
    Kernel(
        "int64 past 2^32",
        "i + 1, i * 3, i // 7, i.abs(), i.sum(), i.max()",
        "[torch.tensor(v) for v in ([k + 1 for k in n], [k * 3 for k in n], [k // 7 for k in n],"
        " [abs(k) for k in n], sum(n), max(n))]",
        setup=BIG,
    ),
    _random("randn", "torch.randn(40000, device=d)", 0.0, 1.0),
    _random("rand", "torch.rand(40000, device=d)", 0.5, 0.2887),
    _gradient("autograd", "(x * x * x).sum()", "3 * r * r"),
    _gradient("autograd through matmul", "(x @ x).sum()", "r.sum(0)[:, None] + r.sum(1)"),
    Kernel(
        "DLPack",
        "torch.from_dlpack(x), torch.from_dlpack(x.t())",
        "r, r.t()",
        # torch exports only from the current GPU.
        setup="if x.is_cuda:\n    torch.cuda.set_device(d)",
        tolerance=0,
    ),
    Kernel(
        "fft.hfft with a wrongly sized out=",
        "[(torch.fft.hfft(x[0] + 0j, out=out), out)[1] for out in outs]",
        "[dft(torch.cat([r[0], r[0, 1:-1].flip(0)]), -1).real] * 2",
        setup=f"{DFT}\nouts = [torch.zeros(size).to(d) for size in (3, 40)]",
    ),
    Kernel(
        "NumPy interop",
        "torch.from_numpy(x.cpu().numpy().T * 2).to(d), torch.as_tensor(numpy.arange(3), device=d)",
        "r.t() * 2, torch.arange(3)",
        setup="import numpy",
        tolerance=0,
        condition="find_spec('numpy')",
    ),
    Kernel(
        "torch.library under the backend's name",
        "torch.ops.probe_by_name.negate(x)",
        "-r",
        setup=BY_NAME,
        condition="torch.device(d).type == torch._C._get_privateuse1_backend_name()",
    ),
    Kernel(
        "enumeration of integrated and discrete GPUs",
        "torch.tensor(counts), torch.tensor(indices)",
        "torch.tensor([count] * len(counts)), torch.arange(count)",
        setup=ENUMERATION,
        condition="torch.device(d).type in ('cuda', 'xpu')",
    ),
    Kernel(
        "cuDNN's version",
        "torch.tensor([loaded[0], min(loaded[1], built[1])])",
        "torch.tensor(built[:2])",
        setup="built, loaded = torch._C._cudnn.getCompileVersion(), "
        "torch._C._cudnn.getRuntimeVersion()",
        condition="d.startswith('cuda') and torch.backends.cudnn.is_available()",
    ),
    Kernel(
        "NCCL's version",
        "torch.tensor([loaded[0], min(loaded[1], built[1])])",
        "torch.tensor(built[:2])",
        setup=NCCL,
        condition="d.startswith('cuda') and sys.platform == 'linux' and "
        "'libnccl.so' in Path('/proc/self/maps').read_text()",
    ),
)
COMPILED = (
    Kernel(
        "torch.compile",
        "torch.compile(f)(x)",
        "f(r)",
        setup="def f(v):\n    return v.sin() + v.cos(), v.softmax(1), torch.special.i0(v)",
    ),
    Kernel(
        "reductions with NaN under torch.compile",
        "torch.compile(lambda v: (v.amax(1), v.amin(1)))(x)",
        "r.amax(1), r.amin(1)",
        values=WITH_NAN,
    ),
    _random(
        "randn under torch.compile",
        "torch.compile(lambda v: v * torch.randn_like(v))(torch.ones(40000).to(d))",
        0.0,
        1.0,
    ),
)
# Most other meta kernels are Python, and would cost seconds of imports.
ON_META = ("copy", "strided copy", "converting copy")
REFUSALS = (
    Refusal("amax of complex64", "torch.ones(4, dtype=torch.complex64).to(d).amax(0)"),
    Refusal(
        "stft of bfloat16",
        "torch.stft(torch.ones(32, dtype=torch.bfloat16).to(d), 8, return_complex=True)",
    ),
)
BAD_INDEX = (
    Refusal("a tensor on a device index out of range", "torch.empty(4, device=beyond)", True),
    Refusal("a copy to a device index out of range", "torch.ones(4).to(beyond)", True),
    Refusal(
        "set_device with a device index out of range",
        "torch.get_device_module(torch.device(d).type).set_device(beyond)",
    ),
    Refusal(
        "torch.accelerator with a device index out of range",
        "torch.accelerator.current_stream(beyond)",
    ),
    Refusal(
        "torch.accelerator.synchronize with a device index out of range",
        "torch.accelerator.synchronize(beyond)",
    ),
)
