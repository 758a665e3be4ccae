"""Install the wheel and run it: its libraries, its executables and its torch kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from builddoctor.model.english import listing
from builddoctor.model.errors import CannotCheckError
from builddoctor.model.findings import Finding, Severity, SmokeResult
from builddoctor.rules.catalogue import Outcome, Rule, checks
from builddoctor.rules.subject import Subject

if TYPE_CHECKING:
    from builddoctor.smoke.observations import Fault, Results

MOST_DETAILED = 3
BY_INPUT = (
    " It is an error on an input recorded with `--examples`, or a variation of one, and a warning "
    "on an input guessed from the schema."
)
SMOKE_IMPORT = Rule(
    name="smoke-import",
    families=("smoke",),
    severity=Severity.ERROR,
    summary="A package cannot be imported, or a native library does not load",
    explanation=(
        "Each package is imported and each library is then loaded directly, so the finding gives "
        "the loader's own complaint even where the package swallows it. It is a warning where the "
        "library may be optional. A library that needs a driver, one named with `--external`, or "
        "an alternative build for other hardware is listed as not checked."
    ),
    example="`operator torchvision::nms does not exist`, because _C.so needs libc10_cuda.so.",
    cure="Ship or require what is missing, and build against the versions that the wheel requires",
)
SMOKE_TEST_BINARY = Rule(
    name="smoke-test-binary",
    families=("smoke",),
    severity=Severity.ERROR,
    summary="A shipped executable does not start",
    explanation=(
        "A GoogleTest, Catch2 or doctest executable is asked to list its tests. On Linux any "
        "other is loaded and relocated without reaching `main`, through qemu-user if it is for "
        "another processor. It is a warning where an entry point or the package may set a library "
        "path first, or where it needs a common system package."
    ),
    example="torch/bin/test_shim exits with 127: libtorch.so is not on its RUNPATH.",
    cure="Give it a RUNPATH to the wheel's libraries (CMake: INSTALL_RPATH), or do not ship it",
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
        "Each op is called with other dtypes, strides and devices, and with empty input. It may "
        "refuse any of them with an exception. A crash is confirmed alone in a new process."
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
    summary="An op's output changes with the device, strides or dtype, or is uninitialised",
    explanation=(
        "Every output is compared: a device's with the CPU's, meta's shapes, dtypes and strides "
        "with the real ones, strided input with contiguous, and float64 with float32. New memory "
        "is marked, to find elements that are never written." + BY_INPUT + " A disagreement in "
        "half precision is always a warning."
    ),
    example="A device kernel returns the right minima and the wrong indices.",
    cure="Make each kernel, the fake one included, agree in every output; call contiguous() first",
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
BY_TOPIC = {
    "import": SMOKE_IMPORT,
    "program": SMOKE_TEST_BINARY,
    "device": SMOKE_DEVICE,
    "crash": SMOKE_CRASH,
    "claim": SMOKE_DISPATCH_CLAIM,
    "out": SMOKE_OUT_ARGUMENT,
    "result": SMOKE_WRONG_RESULT,
    "mutation": SMOKE_UNDECLARED_MUTATION,
    "kernel": SMOKE_MISSING_KERNEL,
    "sharding": SMOKE_SHARDING_RULE,
}


@checks(*BY_TOPIC.values())
def smoke(subject: Subject) -> Iterator[Outcome]:
    from builddoctor.smoke import run
    from builddoctor.smoke.observations import CannotRunError, Results, Topic

    options, results = subject.options, Results()
    topics = frozenset(topic for topic in Topic if BY_TOPIC[topic].name in subject.selected)
    asked_for = options.family == "smoke" or bool(options.devices)
    try:
        run.run(subject.artifact, subject.companions, options, topics, results, subject.progress)
    except CannotRunError as reason:
        results.gap("smoke tests", str(reason), required=asked_for)
    except (CannotCheckError, OSError) as error:
        results.gap("smoke tests", str(error), required=True)
    faults = [fault for fault in results.faults if fault.topic in topics]
    by_cause = defaultdict(list)
    for fault in faults:
        by_cause[fault.topic, fault.cause].append(fault)
    yield from (_finding(subject, group) for group in by_cause.values())
    for (why, required), whats in results.gaps.items():
        told = [f"{what} ({detail})" if detail else what for what, detail in whats.items()]
        names = told if len(whats) <= MOST_DETAILED else whats
        yield subject.unchecked(listing(names, 6), why, required=required)
    yield from _tallies(subject, results, faults)


def _finding(subject: Subject, faults: list[Fault]) -> Finding:
    worst = max(faults, key=lambda fault: fault.severity.rank)
    devices = list(dict.fromkeys(fault.device for fault in faults if fault.device))
    others = [device for device in devices if device != worst.device]
    details = {**worst.details, "reproducer": worst.reproducer}
    message = worst.message + (f"; likewise on {listing(others)}" if others else "")
    further = {fault.message for fault in faults if fault.device == worst.device} - {worst.message}
    if further and worst.topic == "out":
        message += "".join(f". Also, {text}" for text in sorted(further))
    return BY_TOPIC[worst.topic].finding(
        subject,
        message,
        [member for fault in faults for member in fault.members],
        key=worst.cause,
        severity=worst.severity,
        fix=_cure_for_loading(worst) if worst.topic == "import" else None,
        details=details | ({"devices": devices} if devices else {}),
    )


def _cure_for_loading(fault: Fault) -> str | None:
    if library := fault.details.get("library"):
        return f"Ship or require {library}, with a search path to it; `builddoctor tree` shows why"
    if "symbol" in fault.details:
        return "Export or link what defines it; `builddoctor exports --with-deps newest` shows why"
    if fault.details.get("needs") == "torch":
        return "Import torch in the package before its extension"
    return None


def _tallies(subject: Subject, results: Results, faults: list[Fault]) -> Iterator[SmokeResult]:
    overrides = subject.options.severities
    errors = [
        fault
        for fault in faults
        if overrides.get(BY_TOPIC[fault.topic].name, fault.severity) is Severity.ERROR
    ]
    for name, tally in results.devices.items():
        # What fails to load counts against the CPU, or against every device if that is not run.
        takes_loading = name == "cpu" or "cpu" not in results.devices
        names = (name, name.partition(":")[0], *([None] if takes_loading else []))
        failed = sum(fault.device in names for fault in errors)
        yield SmokeResult(
            subject.artifact.label,
            name,
            tally.passed,
            failed,
            tally.not_exercised,
            tally.hardware,
            dict(sorted(tally.ops.items())),
        )
