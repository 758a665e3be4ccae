"""GPU code that does not fit the target GPUs, or the torch that it is installed with."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.artifacts.model import Artifact, Member
from builddoctor.binaries.demangling import qualified_name
from builddoctor.binaries.facts import GpuCode, GpuUnit
from builddoctor.loaders.loader import Status
from builddoctor.model.english import count, files, listing
from builddoctor.model.lazy_regex import lazy
from builddoctor.model.unchecked import Omitted, Unchecked
from builddoctor.platforms import providers
from builddoctor.platforms.file_patterns import is_named_like_binary, without_variant
from builddoctor.platforms.gpus import WITH_PTX, Gpu, code_named, gpu_named, is_for_older, vendor_of
from builddoctor.platforms.providers import Provider
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks, error_if

GPU_ARCH_MISSING = Rule(
    name="gpu-arch-missing",
    families=("abi",),
    severity=Severity.ERROR,
    summary="A binary has no code for a GPU named with --gpu-arch",
    explanation=(
        "Its kernels fail there with 'no kernel image is available'. SASS runs on later minor "
        "versions of its major one, PTX on anything later, `a` code only on its own GPU and `f` "
        "code within its family. AMD code needs the same processor or a generic target, and "
        "agreeing features. Of alternative builds (libx_cuda118, libx_cuda130), one is enough. "
        "PTX that `+PTX` asks for, and that is absent, is a warning. So is a Jetson that has only "
        "another GPU's SASS, which it runs from CUDA 13.2 on. So are kernels that lack the GPU "
        "while their neighbours have it, unless they are for newer GPUs or for one alone."
    ),
    example="A library built only for sm_80 and sm_86, checked with --gpu-arch sm_100.",
    cure="Add the architecture to TORCH_CUDA_ARCH_LIST, PYTORCH_ROCM_ARCH or the compiler's flags",
)
GPU_RUNTIME_MISMATCH = Rule(
    name="gpu-runtime-mismatch",
    families=("abi",),
    severity=Severity.ERROR,
    summary="A binary is built for another CUDA or ROCm major version than torch",
    explanation=(
        "The torch given with `--with` brings only its own version of the runtime. It is a warning "
        "for a binary that does not link libtorch, since it may bring its own, and where an "
        "admitted torch on PyPI brings another. Of alternative builds, one that matches is enough."
    ),
    example="An extension that needs libcudart.so.12, beside a torch built for CUDA 13.",
    cure="Build with the CUDA or ROCm version of that torch, and publish one wheel for each",
)

CUDART = lazy(r"libcudart\.so\.(\d+)")


def code_of(member: Member) -> list[GpuCode]:
    codes = {code for binary in member.binaries for code in binary.gpu_code}
    return sorted(codes, key=lambda c: (c.kind != "sass", c.kind, len(c.arch.rstrip("af")), c.arch))


def units_of(member: Member) -> list[GpuUnit]:
    return [unit for binary in member.binaries for unit in binary.gpu_units]


def alternatives(members: Iterable[Member]) -> dict[Member, list[Member]]:
    """For each file, all the builds of it for other toolkits: libx_cuda126, libx_rocm64."""
    families: defaultdict[str, list[Member]] = defaultdict(list)
    for member in members:
        families[without_variant(member.name)].append(member)
    return {member: family for family in families.values() for member in family}


@checks(GPU_ARCH_MISSING)
def architectures(subject: Subject) -> Iterator[Finding | Unchecked]:
    codes = {member: code for member in subject.artifact.native if (code := code_of(member))}
    for name in subject.options.gpu_archs:
        gpu = gpu_named(name)
        what = f"code for {gpu.name}"
        if not (ours := [m for m, code in codes.items() if gpu.vendor in map(vendor_of, code)]):
            reason = f"no binary holds code for {gpu.vendor} GPUs; was it built for the CPU alone?"
            yield subject.unchecked(Omitted.GPU_CODE, [gpu.name], what, reason)
        served = {member for member in ours if any(map(gpu.runs, codes[member]))}
        lacking = [m for m, family in alternatives(ours).items() if served.isdisjoint(family)]
        if unread := [m for m in lacking if any(code.is_unreadable for code in codes[m])]:
            reason = f"{files((m.name for m in unread), 'has', 'have')} code in an unknown format"
            yield subject.unchecked(Omitted.GPU_CODE, [gpu.name], what, reason)
        if lacking := [member for member in ours if member in lacking and member not in unread]:
            yield _missing(subject, gpu, lacking, gpu.name)
        own = {m for m in served if any(_runs_anywhere(gpu, code) for code in codes[m])}
        if borrowed := [m for m in ours if m in served - own]:
            wanted = f"{gpu.name} before CUDA 13.2"
            yield _missing(subject, gpu, borrowed, wanted, Severity.WARNING)
        portable = {m for m in served if any(x.kind == "ptx" and gpu.runs(x) for x in codes[m])}
        if name.endswith(WITH_PTX) and (fixed := [m for m in ours if m in served - portable]):
            yield _missing(subject, gpu, fixed, f"{gpu.name} as PTX", Severity.WARNING)
        yield from _gaps(subject, gpu, [member for member in ours if member in served])
        yield from _lacking_in_torch(subject, gpu) if served and gpu.vendor == "NVIDIA" else ()


def _lacking_in_torch(subject: Subject, gpu: Gpu) -> Iterator[Finding]:
    torch = subject.torch
    builds = [x for x in torch.admitted if x.gpus and x in torch.sound] if torch.is_judged else []
    if builds := [x for x in builds if not any(gpu.runs(code_named(name)) for name in x.gpus)]:
        yield GPU_ARCH_MISSING.finding(
            subject,
            f"it admits torch {torch.span(builds)}, which on PyPI has no code for {gpu.name}",
            [],
            key=f"torch {gpu.name}",
            severity=Severity.WARNING,
            fix="Require a torch that runs on that GPU, or tell users which build to install",
        )


def _gaps(subject: Subject, gpu: Gpu, members: list[Member]) -> Iterator[Finding]:
    found = Sightings[None, GpuUnit](subject, GPU_ARCH_MISSING)
    for member in members:
        for unit in (x for x in units_of(member) if _is_left_out(gpu, x, code_of(member))):
            found.add(None, member.name, unit, severity=Severity.WARNING)
    for group in found:
        first = max(group.evidence, key=lambda unit: bool(unit.kernel))
        number = count(sum(unit.copies for unit in group.evidence), "source file")
        example = f", such as {qualified_name(first.kernel)}," if first.kernel else ""
        built = sorted(map(str, first.codes))
        yield group.finding(
            f"in {group.who()}, the kernels of {number}{example} have no code for {gpu.name} as "
            f"their neighbours do, only {listing(built, 8)}",
            key=f"kernels {gpu.name}",
            details={"target": gpu.name, "built_for": dict.fromkeys(map(str, group.places), built)},
        )


def _is_left_out(gpu: Gpu, unit: GpuUnit, whole: list[GpuCode]) -> bool:
    if any(gpu.runs(code) or code.is_unreadable for code in unit.codes):
        return False
    if gpu.vendor == "NVIDIA":
        return any(is_for_older(code, gpu) for code in unit.codes)
    # AMD's names have no order, so a kernel is taken as general if it has most of them.
    own, every = ([x for x in codes if x.kind == "hip"] for codes in (unit.codes, whole))
    return gpu.vendor == "AMD" and 2 * len(own) > len(every)


def _runs_anywhere(gpu: Gpu, code: GpuCode) -> bool:
    return gpu.runs(code) and not gpu.needs_recent_driver(code)


def _missing(
    subject: Subject, gpu: Gpu, members: list[Member], wanted: str, severity: Severity | None = None
) -> Finding:
    built = {member.name: list(map(str, code_of(member))) for member in members}
    present = dict.fromkeys(arch for archs in built.values() for arch in archs)
    return GPU_ARCH_MISSING.finding(
        subject,
        f"{files(built, 'has', 'have')} no code for {wanted}, only {listing(present, 8)}",
        built,
        key=wanted,
        severity=severity,
        details={"target": gpu.name, "built_for": built},
    )


def runtimes_of(member: Member) -> set[tuple[str, int]]:
    return {
        (runtime.name, int(match[1] or match[2]))
        for runtime in providers.GPU_RUNTIMES
        for binary in member.binaries
        for name in binary.needed_names
        if (match := re.match(runtime.library, name.lower()))
    }


def _runtime_of(loaded: Simulation, framework: Provider, wheel: Artifact) -> set[tuple[str, int]]:
    members = wheel.members
    version = members.get(f"{framework.install_directory}/version.py") or members.get("version.py")
    text = version.read().decode(errors="replace") if version else ""
    for runtime in providers.GPU_RUNTIMES:
        if match := re.search(rf"""(?m)^{runtime.variable}\b[^=\n]*= *['"](\d+)""", text):
            return {(runtime.name, int(match[1]))}
    names = (m.basename for m in members.values() if is_named_like_binary(m.name))
    own = (
        x for x in names if providers.provider_of(x) is framework and providers.is_gpu_library(x)
    )
    libraries = [file for name in own for file in loaded.site.named(name)]
    smallest = min(libraries, key=lambda file: file.member.storage.size, default=None)
    return runtimes_of(smallest.member) if smallest and loaded.site.binaries(smallest) else set()


@checks(GPU_RUNTIME_MISMATCH)
def runtimes(subject: Subject) -> Iterator[Finding]:
    for framework in providers.FRAMEWORKS:
        if wheel := subject.loading.dependencies.companion_named(framework.name):
            yield from _mismatches(subject, framework, wheel)
    yield from _against_the_index(subject)


def _against_the_index(subject: Subject) -> Iterator[Finding]:
    loaded, torch, metadata = subject.loading, subject.torch, subject.artifact.metadata
    needed = {
        edge.source.file.member: int(match[1])
        for _, edge in loaded.links
        if edge.status is Status.UNCHECKED and (match := CUDART.match(edge.need.name))
    }
    # It may require a runtime of its own, or say by a local version which torch it is for.
    if not needed or not torch.alone_brings_cuda or not metadata or "+" in metadata.version:
        return
    majors = set(needed.values())
    builds = [x for x in torch.admitted if x.cuda and int(x.cuda.partition(".")[0]) not in majors]
    # A release that it cannot load with anyway has its own finding.
    if builds := [x for x in builds if x in torch.sound]:
        built = listing(f"CUDA {major}" for major in sorted(majors))
        theirs = listing(sorted({f"CUDA {(x.cuda or '').partition('.')[0]}" for x in builds}))
        paths = [member.name for member in needed]
        yield GPU_RUNTIME_MISMATCH.finding(
            subject,
            f"{files(paths, 'needs', 'need')} the runtime of {built}, but torch "
            f"{torch.span(builds)} on PyPI brings {theirs}",
            paths,
            key="index",
            severity=Severity.WARNING,
            fix="Require a torch with that CUDA, or the nvidia-cuda-runtime that it was built with",
            details={"built_for": built, "brought": theirs},
        )


def _mismatches(subject: Subject, framework: Provider, wheel: Artifact) -> Iterator[Finding]:
    needed = {member: names for member in subject.artifact.native if (names := runtimes_of(member))}
    if not (needed and (theirs := _runtime_of(subject.loading, framework, wheel))):
        return
    found = Sightings[bool, tuple[str, int]](subject, GPU_RUNTIME_MISMATCH)
    for member, family in alternatives(needed).items():
        if all(theirs.isdisjoint(needed[build]) for build in family):
            linked = (name for binary in member.binaries for name in binary.needed_names)
            is_linked = framework in providers.frameworks_of(linked)
            found.add(is_linked, member.name, *needed[member], severity=error_if(is_linked))
    for group in found:
        sides = sorted(set(group.evidence)), theirs
        built, expected = (listing(f"{name} {major}" for name, major in side) for side in sides)
        yield group.finding(
            f"{group.who('is', 'are')} built for {built}, but {wheel.path.name} for {expected}",
            key=str(group.cause),
            details={"built_for": built, framework.name: expected},
        )
