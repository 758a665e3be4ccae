"""Which request makes each kind of omission a reason for exit status 3."""

from collections.abc import Callable

from builddoctor.model.options import Options
from builddoctor.model.unchecked import Omitted, Unchecked

# Each is given the options and the omission's subject. A kind without a row is only listed.
REQUIRED_BY: dict[Omitted, Callable[[Options, str], object]] = {
    Omitted.UNREADABLE: lambda *_: True,
    # Whoever has turned the rule off by name knows of such damage.
    Omitted.DAMAGE: lambda options, rule: rule not in options.ignore,
    Omitted.DOWNLOAD: lambda options, _: options.with_deps,
    Omitted.RULE: lambda *_: True,
    Omitted.REQUEST: lambda *_: True,
    Omitted.GPU_CODE: lambda options, _: options.gpu_archs,
    Omitted.COMPILATION: lambda options, _: options.compile or options.select,
    Omitted.HEADER_REFUSED: lambda options, _: options.headers,
    Omitted.SMOKE_OFF: lambda options, _: options.devices,
    Omitted.SMOKE_UNFIT: lambda options, _: options.devices or options.family == "smoke",
    Omitted.SMOKE_FAILED: lambda *_: True,
    Omitted.EXAMPLES: lambda options, _: options.examples,
    Omitted.TESTS: lambda options, _: options.tests,
    Omitted.OP_REFUSED: lambda options, _: options.devices,
    Omitted.OPINFO: lambda options, _: options.deep,
    Omitted.DEVICE: lambda options, _: options.devices,
    Omitted.UNPROVEN_DEVICE: lambda options, _: options.target_devices,
    Omitted.UNTARGETED_DEVICE: lambda options, _: options.target_devices,
}
# `--strict` requires the others. A maintainer has declared the first and cannot mend the second,
# the tests have run the third, and the last is for another system or an extra.
LEFT_BY_STRICT = (Omitted.EXTERNAL, Omitted.DEPENDENCY_FAULT, Omitted.CALLS, Omitted.MODULE)


def unchecked(
    options: Options, artifact: str, kind: Omitted, subject: str, what: str, reason: str
) -> Unchecked:
    required = kind in REQUIRED_BY and bool(REQUIRED_BY[kind](options, subject))
    return Unchecked(artifact, what, reason, required, kind, subject)
