"""What a run was asked for: which requests concern a wheel, and which had no effect."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from builddoctor.model.english import listing
from builddoctor.model.errors import UsageError
from builddoctor.model.findings import ArtifactSummary, Report
from builddoctor.model.options import Options
from builddoctor.model.unchecked import Omitted, Unchecked
from builddoctor.platforms import devices
from builddoctor.platforms.cpus import cpu_named
from builddoctor.platforms.cuda_drivers import driver_named
from builddoctor.platforms.gpus import arch_list, gpu_named
from builddoctor.platforms.providers import CUDA, provider_of
from builddoctor.platforms.targets import target_named
from builddoctor.rules.catalogue import Rule, all_rules

# The label of lines that are about no one artifact.
INPUTS = "inputs"
OF_A_RUN = ("examples", "tests", "fresh", "emulate", "full", "deep", "case_timeout")
OF_HEADERS = ("targets", "compile", "compiler", "headers", "include_dirs", "defines")
# For each option that only some rules read, whether a rule does.
READ_BY: dict[str, Callable[[Rule], bool]] = {
    "gpu_archs": lambda rule: rule.name in ("gpu-arch-missing", "gpu-driver"),
    "cuda_driver": lambda rule: rule.name == "gpu-driver",
    "cpu": lambda rule: rule.executes_code or rule.name == "cpu-too-new",
    **dict.fromkeys((*OF_A_RUN, "devices", "smoke"), lambda rule: rule.executes_code),
    **dict.fromkeys(OF_HEADERS, lambda rule: "headers" in rule.families),
}
FLAGS = {"gpu_archs": "--gpu-arch", "devices": "--device", "targets": "--target"}
FLAGS |= {"headers": "--header", "include_dirs": "-I", "defines": "-D"}


def flag_of(field: str) -> str:
    return FLAGS.get(field, f"--{field.replace('_', '-')}")


def require_effect(options: Options, selected: frozenset[str]) -> None:
    """Refuse a name that is not known, and an option that no rule of this run will read."""
    for name in arch_list(options.gpu_archs):
        gpu_named(name)
    for name in options.cpu:
        cpu_named(name)
    if options.cuda_driver:
        driver_named(options.cuda_driver)
    for name in options.targets:
        target_named(name)
    for name in (*options.devices, *options.target_devices):
        devices.require_valid(name)
    command = f"`{options.family or 'check'}`"
    for field in ("select", "enable"):
        named = getattr(options, field)
        idle = [name for name in named if name not in selected]
        # A configuration serves every command, so it is enough that some of its rules run.
        if idle and (field in options.asked or (field == "select" and len(idle) == len(named))):
            why = "it is ignored" if idle[0] in options.ignore else f"{command} does not run it"
            raise UsageError(f"{idle[0]} is selected, but {why}")
    rules = [all_rules()[name] for name in selected]
    for field in sorted(options.asked.intersection(READ_BY)):
        if not any(map(READ_BY[field], rules)):
            raise UsageError(
                f"{flag_of(field)} has no effect on the rules that {command} is to run"
            )
    if not options.smoke and (idle := sorted(options.asked.intersection(OF_A_RUN))):
        raise UsageError(f"{flag_of(idle[0])} has no effect without smoke tests")


def applies(device: str, artifact: ArtifactSummary) -> bool:
    """Whether an artifact could be meant for a device."""
    tags = artifact.platforms or artifact.path.partition(".whl")[0].rpartition("-")[2].split(".")
    code = [arch for archs in artifact.gpu_code.values() for arch in archs]
    return artifact.kind != "sdist" and devices.applies(device, tags, artifact.version or "", code)


def _may_hold(arch: str, artifact: ArtifactSummary) -> bool:
    return bool(artifact.binaries) and applies(gpu_named(arch).device, artifact)


def _uses_cuda(artifact: ArtifactSummary) -> bool:
    prefixes = devices.row_of("cuda").code_prefixes
    has_code = any(x.startswith(prefixes) for archs in artifact.gpu_code.values() for x in archs)
    return has_code or any(provider_of(link.library) is CUDA for link in artifact.links)


def for_artifact(options: Options, artifact: ArtifactSummary) -> Options:
    """Without the requests for devices that an artifact cannot be meant for."""
    return dataclasses.replace(
        options,
        gpu_archs=tuple(x for x in arch_list(options.gpu_archs) if _may_hold(x, artifact)),
        devices=tuple(x for x in options.devices if applies(x, artifact)),
        target_devices=tuple(x for x in options.target_devices if applies(x, artifact)),
    )


def unmet(options: Options, report: Report) -> Iterator[Unchecked]:
    """The requests that no input has met."""

    def line(subjects: Sequence[str], what: str, reason: str) -> Unchecked:
        return Unchecked(INPUTS, what, reason, True, Omitted.REQUEST, ", ".join(subjects))

    inputs = report.artifacts
    if idle := [x for x in options.devices if not any(applies(x, item) for item in inputs)]:
        yield line(idle, f"device {listing(idle)}", "no input is a wheel that is built for it")
    archs = arch_list(options.gpu_archs) if "gpu_archs" in options.asked else []
    if idle := [x for x in archs if not any(_may_hold(x, item) for item in inputs)]:
        yield line(idle, f"code for {listing(idle)}", "no input is built for such a GPU")
    has_cuda = any(map(_uses_cuda, inputs))
    if "cuda_driver" in options.asked and not has_cuda:
        yield line([flag_of("cuda_driver")], flag_of("cuda_driver"), "no input is built for CUDA")
    wanted = [flag_of(field) for field in (*OF_A_RUN, "smoke") if field in options.asked]
    wanted += [
        x for x in options.select if all_rules()[x].executes_code and "select" in options.asked
    ]
    # A required line of a wheel's own has said why already.
    is_told = any(item.required for item in report.unchecked)
    if (wanted or options.family == "smoke") and not (report.smoke or is_told):
        what = listing(wanted if options.family != "smoke" else ["smoke tests"])
        yield line(wanted, what, "no input was run")
