"""Extensions that Python will not find under their file names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from builddoctor.analysis.loading.entries import Role, role_of
from builddoctor.artifacts.model import Member
from builddoctor.binaries.facts import Binary, Format
from builddoctor.platforms import architectures, interpreter
from builddoctor.platforms.file_patterns import ExtensionName, extension_name
from builddoctor.platforms.systems import promises_for
from builddoctor.platforms.tags import Tags
from builddoctor.rules import Finding, Rule, Severity, Sightings, Subject, checks, error_if
from builddoctor.rules.abi.architecture import has_python_fallback

EXTENSION_NAME = Rule(
    name="extension-name",
    families=("abi",),
    severity=Severity.ERROR,
    summary="An extension's file name does not suit the interpreters in the wheel's tag",
    explanation=(
        "Python imports only files with its own suffixes, so the module is simply not found. It "
        "is a warning for a library that is opened by path, for a module with a Python fallback, "
        "and for a stale file beside a rightly named one."
    ),
    example="mod.cpython-310-x86_64-linux-gnu.so in a cp310-abi3 wheel, on Python 3.11.",
    cure="Build from a clean tree with the tagged Python; for abi3, set py_limited_api",
)
# Before it, Python on musl named its extensions as on glibc.
FIRST_MUSL_SUFFIX = (3, 11)


@checks(EXTENSION_NAME)
def extension_names(subject: Subject) -> Iterator[Finding]:
    tags = subject.artifact.tags
    if tags is None or not tags.platforms:
        return
    modules: defaultdict[str, dict[Member, str | None]] = defaultdict(dict)
    for member, binary in subject.loading.binaries:
        name = extension_name(member.name)
        is_named_so = name and name.certain and not binary.executable
        if name and (is_named_so or role_of(member, binary) is Role.EXTENSION):
            module = member.name.removesuffix(member.basename) + name.module
            modules[module][member] = _fault(member, binary, name, tags)
    found = Sightings[str, None](subject, EXTENSION_NAME)
    for builds in modules.values():
        versions = {extension_name(member.name) for member in builds}
        # One wheel for several Pythons, with a build of the module for each.
        if interpreter.exact_python(tags) is None and len(versions) > 1:
            continue
        for member, fault in builds.items():
            is_module = member.binaries[0].python_modules and None not in builds.values()
            certain = is_module and not has_python_fallback(subject.artifact, member)
            if fault:
                found.add(fault, member.name, severity=error_if(certain))
    for group in found:
        yield group.finding(f"{group.who('is', 'are')} {group.cause}", key=group.severity)


def _fault(member: Member, binary: Binary, name: ExtensionName, tags: Tags) -> str | None:
    suffix = ".pyd" if binary.format is Format.PE else ".so"
    if not member.name.endswith(suffix):
        return f"named without the {suffix} that Python looks for on this platform"
    if binary.format is Format.PE and ".abi3." in member.basename:
        return "named .abi3.pyd, which Python on Windows does not look for"
    if name.version is None:
        return None
    label = "cpython-{}{}".format(*name.version) + name.flags
    wheel = f"{'.'.join(tags.interpreters)}-{'.'.join(tags.abis)}"
    threads_agree = ("t" in name.flags) == any(abi.endswith("t") for abi in tags.abis)
    if interpreter.exact_python(tags) != name.version or not (threads_agree or "none" in tags.abis):
        return f"named for {label} alone, but the wheel is tagged {wheel}"
    if name.platform and not _suits_platform(name, binary, tags):
        return f"named for {name.platform}, but the wheel is tagged {tags.platform_tags[0]}"
    return None


def _suits_platform(name: ExtensionName, binary: Binary, tags: Tags) -> bool:
    platform = name.platform or ""
    if binary.format is Format.PE:
        return architectures.BY_WINDOWS_TAG.get(platform) == binary.arch
    if binary.format is Format.MACHO:
        return platform == "darwin" or "iphone" in platform
    arch, _, system = platform.partition("-")
    libcs = {promise.libc for promise in promises_for(binary, tags)}
    if "musl" in system and libcs == {"glibc"}:
        return False
    if "gnu" in system and libcs == {"musl"} and (name.version or ()) >= FIRST_MUSL_SUFFIX:
        return False
    return architectures.canonical(arch) == binary.arch
