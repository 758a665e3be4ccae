"""GPU code that leans on the driver: PTX in place of machine code, and the CUDA runtime."""

from __future__ import annotations

from collections.abc import Iterator

from builddoctor.artifacts.model import Member
from builddoctor.binaries.facts import GpuCode, GpuUnit
from builddoctor.model.english import files
from builddoctor.platforms.cuda_drivers import describe_driver, driver_named, release_for_ptx
from builddoctor.platforms.gpus import Gpu, gpu_named, is_compiled_on_use
from builddoctor.rules import Finding, Rule, Severity, Subject, checks
from builddoctor.rules.abi.gpu_code import alternatives, runtimes_of, units_of

GPU_DRIVER = Rule(
    name="gpu-driver",
    families=("abi",),
    severity=Severity.ERROR,
    summary="GPU code needs a newer driver than --cuda-driver, or the driver must compile it",
    explanation=(
        "A driver runs the CUDA runtime of its own major version or an older one, and compiles "
        "only the PTX of its own toolkit or an older one. Without `--cuda-driver`, a GPU from "
        "`--gpu-arch` that has only PTX or SPIR-V is a note, with the driver that it needs."
    ),
    example="PTX from CUDA 12.8 as the only code for sm_89, with driver 535.",
    cure="Add machine code for the GPU, or build with an older toolkit",
)


@checks(GPU_DRIVER)
def drivers(subject: Subject) -> Iterator[Finding]:
    named = subject.options.cuda_driver
    driver = driver_named(named) if named else None
    gpus: list[Gpu | None] = [*map(gpu_named, subject.options.gpu_archs)]
    for gpu in gpus or ([None] if driver else []):
        if not (units := _left_to_driver(subject, gpu)):
            continue
        newest = max(unit.ptx_version or (0, 0) for found in units.values() for unit in found)
        needed = release_for_ptx(newest) if any(newest) else None
        is_refused = bool(driver and needed and needed > driver)
        message = f"{files((m.name for m in units), 'has', 'have')} only "
        message += ("PTX" if needed else "SPIR-V") + (f" for {gpu.name}" if gpu else "")
        message += f", which needs {describe_driver(needed)} or later" if needed else ""
        if is_refused or (gpu and not driver):
            yield GPU_DRIVER.finding(
                subject,
                message + (f", not {named}" if is_refused else ", and is compiled on first use"),
                [member.name for member in units],
                key=gpu.name if gpu else "ptx",
                severity=Severity.ERROR if is_refused else Severity.NOTE,
            )
    if driver:
        yield from _runtimes(subject, driver[0])


def _left_to_driver(subject: Subject, gpu: Gpu | None) -> dict[Member, list[GpuUnit]]:
    """The units without machine code for it, in files of which no other build does better."""
    running = {
        member: [(x, codes) for x in units if (codes := [c for c in x.codes if _runs(gpu, c)])]
        for member in subject.artifact.native
        if (units := units_of(member))
    }
    left = {
        member: [unit for unit, codes in pairs if all(map(is_compiled_on_use, codes))]
        for member, pairs in running.items()
        if pairs
    }

    def need(member: Member) -> tuple[int, int]:
        return max((unit.ptx_version or (0, 0) for unit in left[member]), default=(-1, 0))

    best = {min(family, key=need) for family in alternatives(left).values()}
    return {member: units for member, units in left.items() if units and member in best}


def _runs(gpu: Gpu | None, code: GpuCode) -> bool:
    return gpu.runs(code) if gpu else code.kind in ("sass", "ptx")


def _runtimes(subject: Subject, major: int) -> Iterator[Finding]:
    members = subject.artifact.native
    needed = {m: n for m in members for name, n in runtimes_of(m) if name == "CUDA"}
    families = alternatives(needed).items()
    if late := [m for m, family in families if all(needed[x] > major for x in family)]:
        first = min(needed[member] for member in late), 0
        yield GPU_DRIVER.finding(
            subject,
            f"{files((m.name for m in late), 'is', 'are')} built for CUDA {first[0]}, which needs "
            f"{describe_driver(first)} or later, not {subject.options.cuda_driver}",
            [member.name for member in late],
            key="runtime",
            fix=f"Build with CUDA {major}, or raise --cuda-driver",
        )
