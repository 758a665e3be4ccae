"""Extensions that Python will not find under their file names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from builddoctor.analysis.loading.entries import Role, role_of
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.artifacts.model import Artifact, Member
from builddoctor.binaries.facts import Binary, Format
from builddoctor.model.english import listing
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
        "Python imports only files with its own suffixes, so the module is simply not found. An "
        "abi3 wheel needs a file that every later version imports. It "
        "is a warning for a library that is opened by path, for a module with a Python fallback, "
        "and for a stale file beside a rightly named one."
    ),
    example="mod.cpython-310-x86_64-linux-gnu.so in a cp310-abi3 wheel, on Python 3.11.",
    cure="Build from a clean tree with the tagged Python; for abi3, set py_limited_api",
)
# Before it, Python on musl named its extensions as on glibc.
FIRST_MUSL_SUFFIX = (3, 11)
FIRST_PLATFORM_SUFFIX = (3, 5)
# It added `.abi3t.so` and `.abi3-PLATFORM.so`, and its free-threaded build dropped `.abi3.so`.
FIRST_ABI3T = (3, 15)
OTHER_IMPLEMENTATIONS = {"pypy": "PyPy", "graalpy": "GraalPy"}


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
        # One wheel for several Pythons, with a build of the module for each.
        if interpreter.exact_python(tags) is None and len(set(map(_tag_of, builds))) > 1:
            builds = dict.fromkeys(builds, _gap(subject.artifact, builds))
        for member, fault in builds.items():
            is_module = member.binaries[0].python_modules and None not in builds.values()
            certain = is_module and not has_python_fallback(subject.artifact, member)
            if fault:
                found.add(fault, member.name, severity=error_if(certain))
    for member, binary in _named_as_libraries(subject.loading, modules):
        is_wanted = subject.loading.sources.is_named_in_imports(member.basename.partition(".")[0])
        certain = is_wanted or len(subject.loading.binaries) == 1
        found.add(_without_suffix(binary), member.name, severity=error_if(certain))
    for group in found:
        yield group.finding(f"{group.who('is', 'are')} {group.cause}", key=group.severity)


def _tag_of(member: Member) -> ExtensionName:
    return extension_name(member.name) or ExtensionName("")


def _gap(artifact: Artifact, builds: Iterable[Member]) -> str | None:
    """Which Pythons a stable-ABI wheel promises, and has no build of a module for."""
    versions = {_tag_of(member).version for member in builds}
    if None in versions or not interpreter.is_stable_abi(artifact.tags):
        return None
    lacking = listing("{}.{}".format(*x) for x in artifact.pythons if x not in versions)
    return lacking and f"named for one Python each, and the abi3 tag also admits {lacking}"


def _named_as_libraries(
    loaded: Simulation, modules: Container[str]
) -> Iterator[tuple[Member, Binary]]:
    """Modules with a library's suffix, which nothing links, opens by path or stands in for."""
    for member, binary in loaded.binaries:
        name = member.basename.partition(".")[0]
        if name not in binary.python_modules or extension_name(member.name):
            continue
        is_spare = member.name.removesuffix(member.basename) + name in modules
        is_spare = is_spare or has_python_fallback(loaded.artifact, member)
        is_used = member in loaded.usage.linked or loaded.sources.quoting(loaded.site.own[member])
        if not (is_spare or is_used):
            yield member, binary


def _suffix(binary: Binary) -> str:
    return ".pyd" if binary.format is Format.PE else ".so"


def _without_suffix(binary: Binary) -> str:
    return f"named without the {_suffix(binary)} that Python looks for on this platform"


def _fault(member: Member, binary: Binary, name: ExtensionName, tags: Tags) -> str | None:
    if not member.name.endswith(_suffix(binary)):
        return _without_suffix(binary)
    wheel = f"{'.'.join(tags.interpreters)}-{'.'.join(tags.abis)}"
    if name.tag.startswith("abi3"):
        return _stable_suffix_fault(binary, name, tags)
    for prefix, other in OTHER_IMPLEMENTATIONS.items():
        if name.tag.startswith(prefix) and any(x[:2] in ("cp", "py") for x in tags.interpreters):
            return f"named for {other} alone, but the wheel is tagged {wheel}"
    if name.version is None:
        return None
    label = "cpython-{}{}".format(*name.version) + name.flags
    builds = {frozenset(abi.removeprefix("cp")) & {"t", "d"} for abi in tags.abis}
    agrees = set(name.flags) & {"t", "d"} in builds or "none" in tags.abis
    if interpreter.exact_python(tags) != name.version or not agrees:
        return f"named for {label} alone, but the wheel is tagged {wheel}"
    if name.platform and not _suits_platform(name, binary, tags):
        return f"named for {name.platform}, but the wheel is tagged {tags.platform_tags[0]}"
    if not name.platform and name.version >= FIRST_PLATFORM_SUFFIX:
        return f"named for {label} without the platform, which Python's suffix has"
    return None


def _stable_suffix_fault(binary: Binary, name: ExtensionName, tags: Tags) -> str | None:
    suffix, oldest = f".{name.tag}{_suffix(binary)}", tags.oldest_python or (3, 0)
    if binary.format is Format.PE:
        return f"named {suffix}, which Python on Windows does not look for"
    if name.tag != "abi3" and oldest < FIRST_ABI3T:
        return f"named {suffix}, which Python does not look for before 3.15"
    is_free_threaded = any(abi.endswith("t") for abi in tags.abis)
    if is_free_threaded and oldest >= FIRST_ABI3T and not name.tag.startswith("abi3t"):
        return f"named {suffix}, which a free-threaded Python no longer looks for"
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
