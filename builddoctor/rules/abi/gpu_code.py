"""GPU code that does not fit the target GPUs, or the torch that it is installed with."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from builddoctor.analysis.loading.entries import alternatives
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.artifacts.model import Artifact, Member
from builddoctor.binaries.facts import GpuCode
from builddoctor.model.english import files, listing
from builddoctor.model.findings import Finding, Severity, Unchecked
from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms import providers
from builddoctor.platforms.gpus import Gpu, gpu_named, vendor_of
from builddoctor.rules.catalogue import Rule, checks
from builddoctor.rules.loading.shared import simulation
from builddoctor.rules.subject import Subject

GPU_ARCH_MISSING = Rule(
    name="gpu-arch-missing",
    families=("abi",),
    severity=Severity.ERROR,
    summary="A binary has no code for a GPU named with --gpu-arch",
    explanation=(
        "Its kernels fail there with 'no kernel image is available'. SASS runs on later minor "
        "versions of its major one, PTX on anything later, `a` code only on its own GPU and `f` "
        "code within its family. AMD code needs the same processor or a generic target, and "
        "agreeing features. Of alternative builds (libx_cuda118, libx_cuda130), one is enough. A "
        "wheel with code only for the other vendor gets a warning."
    ),
    example="A Blackwell kernel built only for sm_80 and sm_86, checked with --gpu-arch sm_100.",
    cure="Add the architecture to TORCH_CUDA_ARCH_LIST, PYTORCH_ROCM_ARCH or the compiler's flags",
)
GPU_RUNTIME_MISMATCH = Rule(
    name="gpu-runtime-mismatch",
    families=("abi",),
    severity=Severity.ERROR,
    summary="A binary is built for another CUDA or ROCm major version than torch",
    explanation=(
        "The torch given with `--with` brings only its own version of the runtime. It is a warning "
        "for a binary that does not link libtorch, since it may bring its own. Of alternative "
        "builds, one that matches is enough."
    ),
    example="An extension that needs libcudart.so.12, beside a torch built for CUDA 13.",
    cure="Build with the CUDA or ROCm version of that torch, and publish one wheel for each",
)
RUNTIMES = {
    "CUDA": lazy(r"(?:lib)?cudart(?:-\w+)?(?:\.so\.(\d+)|64_(\d\d)\d?[-.])"),
    "ROCm": lazy(r"(?:lib)?amdhip64(?:-\w+)?(?:\.so\.(\d+)|_(\d+)[-.])"),
}
VERSION_LINE = lazy(rb"""(?m)^(cuda|hip)\b[^=\n]*= *['"](\d+)""")


def code_of(member: Member) -> list[GpuCode]:
    codes = {code for binary in member.binaries for code in binary.gpu_code}
    return sorted(codes, key=lambda c: (c.kind != "sass", c.kind, len(c.arch.rstrip("af")), c.arch))


@checks(GPU_ARCH_MISSING)
def architectures(subject: Subject) -> Iterator[Finding | Unchecked]:
    codes = {member: code for member in subject.artifact.native if (code := code_of(member))}
    for gpu in dict.fromkeys(map(gpu_named, subject.options.gpu_archs)):
        ours = [m for m, code in codes.items() if gpu.vendor in map(vendor_of, code)]
        if not codes and subject.artifact.native:
            yield subject.unchecked(f"code for {gpu.name}", "no binary holds CUDA or HIP code")
        elif codes and not ours:
            yield _missing(subject, gpu, list(codes), Severity.WARNING)
        families = alternatives(ours)
        lacking = [
            member
            for member in ours
            if not any(gpu.runs(code) for build in families[member] for code in codes[build])
        ]
        if lacking:
            yield _missing(subject, gpu, lacking, Severity.ERROR)


def _missing(subject: Subject, gpu: Gpu, members: list[Member], severity: Severity) -> Finding:
    built = {member.name: list(map(str, code_of(member))) for member in members}
    present = dict.fromkeys(arch for archs in built.values() for arch in archs)
    return GPU_ARCH_MISSING.finding(
        subject,
        f"{files(built, 'has', 'have')} no code for {gpu.name}, only {listing(present, 8)}",
        built,
        key=gpu.name,
        severity=severity,
        details={"target": gpu.name, "built_for": built},
    )


def _runtimes(member: Member) -> set[tuple[str, int]]:
    names = [need.name.lower() for binary in member.binaries for need in binary.needs]
    return {
        (runtime, int(match[1] or match[2]))
        for runtime, pattern in RUNTIMES.items()
        for match in filter(None, map(pattern.match, names))
    }


def _runtime_of_torch(loaded: Simulation, torch: Artifact) -> set[tuple[str, int]]:
    version = torch.members.get("torch/version.py") or torch.members.get("version.py")
    if version and (match := VERSION_LINE.search(version.read())):
        return {("CUDA" if match[1] == b"cuda" else "ROCm", int(match[2]))}
    libraries = [
        file
        for member in torch.members.values()
        if re.match(r"(?:lib)?(?:c10|torch)_(?:cuda|hip)\.", member.basename)
        for file in loaded.site.named(member.basename)
    ]
    smallest = min(libraries, key=lambda file: file.member.storage.size, default=None)
    return _runtimes(smallest.member) if smallest and loaded.site.binaries(smallest) else set()


@checks(GPU_RUNTIME_MISMATCH)
def runtimes(subject: Subject) -> Iterator[Finding]:
    loaded = simulation(subject)
    torch = loaded.dependencies.companion_named(providers.TORCH.name)
    needed = {member: found for member in subject.artifact.native if (found := _runtimes(member))}
    if not (torch and needed and (theirs := _runtime_of_torch(loaded, torch))):
        return
    groups = defaultdict(list)
    for member, family in alternatives(needed).items():
        if all(theirs.isdisjoint(needed[build]) for build in family):
            needs = (need.name for binary in member.binaries for need in binary.needs)
            groups[providers.TORCH in map(providers.provider_of, needs)].append(member)
    for links_torch, members in groups.items():
        ours = sorted({runtime for member in members for runtime in needed[member]})
        paths = [member.name for member in members]
        built, expected = (listing(f"{n} {major}" for n, major in side) for side in (ours, theirs))
        yield GPU_RUNTIME_MISMATCH.finding(
            subject,
            f"{files(paths, 'is', 'are')} built for {built}, but {torch.path.name} for {expected}",
            paths,
            key=str(links_torch),
            severity=Severity.ERROR if links_torch else Severity.WARNING,
            details={"built_for": built, "torch": expected},
        )
