"""The rules that need the wheel to be installed and run."""

from builddoctor.rules import Rule, Severity

BY_INPUT = (
    " It is an error on an input recorded from `--tests` or `--examples`, or a variation of "
    "one, and a warning on an input guessed from the schema."
)
SMOKE_IMPORT = Rule(
    name="smoke-import",
    families=("smoke",),
    severity=Severity.ERROR,
    summary="A package cannot be imported, or a native library does not load",
    explanation=(
        "Each package and public module is imported, and each library is loaded directly, so the "
        "finding gives "
        "the loader's own complaint even where the package swallows it. Its severity is decided as "
        "for `library-missing`. What inspection has found too is reported once, under its rule."
    ),
    example="`operator torchvision::nms does not exist`, because _C.so needs libc10_cuda.so.",
    cure="Run the reproducer in a fresh environment, under a debugger if the process dies",
)
SMOKE_EXIT = Rule(
    name="smoke-exit",
    families=("smoke",),
    severity=Severity.ERROR,
    summary="Python crashes as it exits, once the package has been imported",
    explanation=(
        "Every program that imports the package then fails, however well it ran. It is a warning "
        "if the crash needs further modules to have been imported, or an emulator."
    ),
    example="A library's destructor frees an object that the interpreter has freed already.",
    cure="Run the reproducer under a debugger, and look at the destructors of static objects",
)
SMOKE_GIL = Rule(
    name="smoke-gil",
    families=("smoke",),
    severity=Severity.WARNING,
    summary="An extension turns the GIL of a free-threaded Python back on",
    explanation=(
        "A module that does not declare itself safe without the GIL makes the interpreter enable "
        "it for the whole process. Only the first such module of a run can be seen."
    ),
    example="A cp313t wheel whose module has no Py_mod_gil slot.",
    cure="Once it is thread-safe, declare Py_MOD_GIL_NOT_USED (pybind11: py::mod_gil_not_used())",
)
SMOKE_VERSION = Rule(
    name="smoke-version",
    families=("smoke",),
    severity=Severity.WARNING,
    summary="The package's `__version__` is not the wheel's version",
    explanation=(
        "Users and other packages test `__version__`, and quote it in bug reports. A local label, "
        "a post-release number and further parts that only the wheel has may differ."
    ),
    example="A wheel of 1.0 that was built before the tag, and says 0.9.dev0.",
    cure="Take both from one place, such as importlib.metadata.version",
)
SMOKE_TEST_BINARY = Rule(
    name="smoke-test-binary",
    families=("smoke",),
    severity=Severity.ERROR,
    summary="A program does not start, or a test program fails",
    explanation=(
        "A GoogleTest, Catch2 or doctest executable is asked to list its tests. It is run "
        "too under `smoke` if it is in no wheel, and always with `--deep`. On Linux any other "
        "program is loaded and relocated without reaching `main`, through qemu-user if it is for "
        "another processor. It is a warning where a wrapper may set a library path first."
    ),
    example="torch/bin/test_shim exits with 127: libtorch.so is not on its RUNPATH.",
    cure="Give it a RUNPATH to the wheel's libraries (CMake: INSTALL_RPATH), or do not ship it",
)
SMOKE_TESTS = Rule(
    name="smoke-tests",
    families=("smoke",),
    severity=Severity.ERROR,
    summary="The project's tests, or an example, fail against the installed wheel",
    explanation=(
        "Each `--tests` command and `--examples` script is run with the wheel installed, and with "
        "any checkout of its packages out of reach. The finding quotes the end of the output."
    ),
    example="`pytest tests` passes in the checkout, but the wheel lacks a data file.",
    cure="Install the wheel into a new environment, and run the command there",
)
SMOKE_DEVICE = Rule(
    name="smoke-device",
    families=("smoke",),
    severity=Severity.ERROR,
    summary="A core torch kernel is wrong on a device, or aborts where it should raise",
    explanation=(
        "Core kernels are compared, output by output, with an exact or float64 reference. An "
        "unsupported dtype and a device index out of range must raise. It is reported only against "
        "the wheel that provides the kernel: torch, a backend, or one that overrides it. An index "
        "that is silently accepted, and an OpInfo sample that disagrees, are warnings."
    ),
    example="`torch.fft.ihfftn` on 1-D input never writes its `out=`.",
    cure="Correct the kernel, and check arguments with TORCH_CHECK rather than an assertion",
)
SMOKE_CRASH = Rule(
    name="smoke-crash",
    families=("smoke",),
    severity=Severity.ERROR,
    summary="One of the wheel's ops kills the process, hangs or breaks the device",
    explanation=(
        "Each op is called with other dtypes, strides, sizes and devices, and with empty input. "
        "It may refuse any of them with an exception. A crash is confirmed alone in a new process."
        + BY_INPUT
    ),
    example="A kernel whose dtype switch ends in `std::abort()` is given bfloat16.",
    cure="Check dtypes, shapes and devices with TORCH_CHECK before the data is touched",
)
SMOKE_DISPATCH_CLAIM = Rule(
    name="smoke-dispatch-claim",
    families=("smoke",),
    severity=Severity.ERROR,
    summary="An op is registered for every backend but works only on some",
    explanation=(
        "A Composite key, or `m.def` with a function, promises a kernel that calls only other "
        "ops. One that reads its tensors' memory crashes, or finds no data, on meta and on other "
        "devices, and so under torch.compile and torch.export. A clean refusal is no fault."
    ),
    example="torchvision's `decode_png` is CompositeExplicitAutograd, and segfaults on meta.",
    cure="Register the kernel for the backends that it serves, such as CPU, and add a fake kernel",
)
SMOKE_OUT_ARGUMENT = Rule(
    name="smoke-out-argument",
    families=("smoke",),
    severity=Severity.ERROR,
    summary="An op mishandles the size, dtype, strides or contents of its `out` argument",
    explanation=(
        "An `out` that is too small, too large, empty, strided, of another dtype or not zeroed "
        "must be refused, or end up equal to what the functional form returns." + BY_INPUT
    ),
    example="A kernel writes a whole result through the pointer of a one-element `out`.",
    cure="Call at::native::resize_output, check the dtype and strides, and write every element",
)
SMOKE_WRONG_RESULT = Rule(
    name="smoke-wrong-result",
    families=("smoke",),
    severity=Severity.ERROR,
    summary="An op's output changes with the device, strides, dtype or size, or is uninitialised",
    explanation=(
        "Every output is compared: a device's with the CPU's, strided input with contiguous, "
        "float64 with float32, and rows that are repeated with the first ones. New memory "
        "is marked, to find elements that are never written." + BY_INPUT + " A disagreement in "
        "half precision is always a warning."
    ),
    example="A device kernel returns the right minima and the wrong indices.",
    cure="Call contiguous() first, write every element at any size, and make the kernels agree",
)
SMOKE_GRADIENT = Rule(
    name="smoke-gradient",
    families=("smoke",),
    severity=Severity.ERROR,
    summary="An op's registered backward raises, or disagrees with finite differences",
    explanation=(
        "The gradient of each floating-point input is compared with finite differences, in float64 "
        "if the op takes it, and away from kinks. The backward also gets the stride-0 gradient of "
        "a sum. These are no fault: having no backward, giving an input no gradient, and an "
        "estimator for a function with jumps." + BY_INPUT
    ),
    example="The backward of `a * b` returns `grad * a, grad * b`.",
    cure="Correct the backward, and test it with torch.autograd.gradcheck",
)
SMOKE_COMPILE = Rule(
    name="smoke-compile",
    families=("smoke",),
    severity=Severity.ERROR,
    summary="An op's fake kernel raises or disagrees with the real one, or the op does not compile",
    explanation=(
        "torch.compile and torch.export trust the fake or meta kernel for each output's shape, "
        "dtype, device and strides. It is tried on the sample, on transposed input and with "
        "dynamic sizes. With `--deep`, the op is compiled too. To have none is no fault." + BY_INPUT
    ),
    example="The fake kernel returns `torch.empty_like(a)`, and the real one a contiguous tensor.",
    cure="Make the fake kernel allocate its outputs as the real one does, and use sym_sizes()",
)
SMOKE_UNDECLARED_MUTATION = Rule(
    name="smoke-undeclared-mutation",
    families=("smoke",),
    severity=Severity.ERROR,
    summary="An op changes an argument that its schema does not mark as written",
    explanation=(
        "Autograd and torch.compile trust the schema, so they compute wrong results from the "
        "changed tensor, or drop the call." + BY_INPUT
    ),
    example="`scale(Tensor x) -> Tensor` multiplies x in place.",
    cure="Work on a copy, or declare the argument as Tensor(a!)",
)
SMOKE_MISSING_KERNEL = Rule(
    name="smoke-missing-kernel",
    families=("smoke",),
    severity=Severity.ERROR,
    summary="An op has no kernel, none for a target device, or one under a misspelt name",
    explanation=(
        "Targets are the configured devices, present or not, and those named with `--device`. "
        "These are warnings: no kernel for a `--device` that is absent, an op without any kernel "
        "when no target is named, a kernel for an undefined op that resembles none of the wheel's, "
        "and a gap that a backend's fallback may fill."
    ),
    example='`m.def("row_min(...)")` with `m.impl("rowmin", ...)`.',
    cure="Register a kernel for each target device, under the name in the schema",
)
SMOKE_SHARDING_RULE = Rule(
    name="smoke-sharding-rule",
    families=("smoke",),
    severity=Severity.ERROR,
    summary="A DTensor sharding rule gives another result than the unsharded op",
    explanation=(
        "For each placement that the wheel's rule allows, the inputs are split between two ranks, "
        "and each output is joined as the rule says and compared with the whole." + BY_INPUT
    ),
    example="`S(1) -> (P(min), P(min))` for a row minimum: right for values, wrong for indices.",
    cure="Remove that placement from the rule, so that DTensor redistributes the input first",
)
# By the aspect of a kernel that a worker names in a fault.
BY_ASPECT = {
    "device": SMOKE_DEVICE,
    "crash": SMOKE_CRASH,
    "claim": SMOKE_DISPATCH_CLAIM,
    "out": SMOKE_OUT_ARGUMENT,
    "result": SMOKE_WRONG_RESULT,
    "mutation": SMOKE_UNDECLARED_MUTATION,
    "sharding": SMOKE_SHARDING_RULE,
    "gradient": SMOKE_GRADIENT,
    "compile": SMOKE_COMPILE,
}
