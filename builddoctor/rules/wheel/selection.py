"""Wheels that installers never choose, or refuse for what they declare."""

import re
from collections.abc import Iterator

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from builddoctor.model.english import listing
from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms import architectures, interpreter
from builddoctor.platforms.tags import parse_platform
from builddoctor.rules import Finding, Rule, Severity, Subject, checks, error_if

TAG_NEVER_SELECTED = Rule(
    name="tag-never-selected",
    families=("wheel",),
    severity=Severity.ERROR,
    summary="No installer selects one of the wheel's tags",
    explanation=(
        "Installers compare tags with a list that they make for the interpreter, so users get the "
        "sdist or nothing. It is a warning if another of the wheel's tags is selected, and for a "
        "platform that looks misspelt."
    ),
    example="macosx_14_5_arm64: from macOS 11 on, the lists have only minor version 0.",
    cure="Correct the tag in the build, or with `wheel tags`",
)
REQUIRES_PYTHON = Rule(
    name="requires-python",
    families=("wheel",),
    severity=Severity.ERROR,
    summary="Requires-Python is invalid, or excludes every Python of the wheel's tag",
    explanation="uv refuses an invalid value. pip and uv both refuse a Python that it excludes.",
    example="A cp310-cp310 wheel with Requires-Python: >=3.11.",
    cure="Correct requires-python, or stop building for that version",
)
ENTRY_POINT = Rule(
    name="entry-point",
    families=("wheel",),
    severity=Severity.ERROR,
    summary="A script's entry point names no function",
    explanation=(
        "Installers write a launcher that calls `module:function`, and refuse the wheel if a "
        "console or GUI script has another form. Descriptions, classifiers and licences are left "
        "to `twine check`."
    ),
    example="tool = pkg.cli",
    cure="Write the script as `name = module:function`",
)
CPYTHON_ABI = lazy(r"cp(\d+)t?d?m?u?")
SCRIPT_TARGET = lazy(r"[\w.-]+\s*:\s*[\w.]+\s*(?:\[.*\])?")


@checks(TAG_NEVER_SELECTED)
def tags_are_selected(subject: Subject) -> Iterator[Finding]:
    artifact, tags = subject.artifact, subject.artifact.tags
    if not (tags and artifact.dist_info):
        return
    place = [f"{artifact.dist_info}/WHEEL"]
    # A compressed set such as cp311.cp312-cp311.cp312 has idle pairs by its nature.
    pairs = [(python, abi) for python in tags.interpreters for abi in tags.abis]
    if all(faults := [_pair_fault(*pair, is_pure=tags.pure) for pair in pairs]):
        message = f"no installer selects {'-'.join(pairs[0])}: {faults[0]}"
        yield TAG_NEVER_SELECTED.finding(subject, message, place, key="python")
    if idle := [tag for tag in tags.platform_tags if _has_minor_macos(tag)]:
        yield TAG_NEVER_SELECTED.finding(
            subject,
            f"no installer selects {listing(idle)}: from macOS 11 on, the minor version must be 0",
            place,
            key="macos",
            severity=error_if(len(idle) == len(tags.platform_tags)),
        )
    if odd := list(filter(_is_misspelt, tags.platform_tags)):
        message = f"{listing(odd)} is no tag that Python has on that system"
        yield TAG_NEVER_SELECTED.finding(
            subject, message, place, key="platform", severity=Severity.WARNING
        )


def _pair_fault(python: str, abi: str, *, is_pure: bool) -> str | None:
    if re.fullmatch(r"cp\d+[a-z]+", python):
        return "the build's letters belong in the ABI tag alone"
    if re.fullmatch(r"cp\d", python):
        return "a CPython tag needs a minor version"
    if abi != "none" and is_pure:
        return "the platform `any` goes only with the ABI `none`"
    if abi != "none" and re.fullmatch(r"py\d+", python):
        return "an ABI goes only with an implementation's own tag, such as cp312"
    if (named := CPYTHON_ABI.fullmatch(abi)) and python != f"cp{named[1]}":
        return "the interpreter and the ABI differ"
    return None


def _has_minor_macos(tag: str) -> bool:
    platform = parse_platform(tag)
    version = platform.version if platform and platform.os == "macos" else None
    return bool(version and version[0] > 10 and version[1])


def _is_misspelt(tag: str) -> bool:
    platform = parse_platform(tag)
    if platform is None:
        return tag.startswith(("win", "manylinux", "musllinux", "macos", "darwin", "osx"))
    if platform.os == "macos":
        return tag.endswith(("aarch64", "amd64", "x64"))
    others = architectures.ALIASES.keys() - {"armv6l", "armv8l", "i386"}
    return platform.os == "linux" and tag.endswith(tuple(f"_{name}" for name in others))


@checks(REQUIRES_PYTHON)
def python_is_admitted(subject: Subject) -> Iterator[Finding]:
    artifact, tags = subject.artifact, subject.artifact.tags
    if not (tags and artifact.metadata and (text := artifact.metadata.requires_python)):
        return
    place = [f"{artifact.dist_info}/METADATA"]
    if not _is_specifier(text):
        message = f"Requires-Python is '{text}', which is no version specifier"
        yield REQUIRES_PYTHON.finding(subject, message, place, key="invalid")
    elif interpreter.exact_python(tags) and not artifact.pythons:
        message = f"Requires-Python is '{text}', but the tag is for {tags.interpreters[0]} alone"
        yield REQUIRES_PYTHON.finding(subject, message, place, key="excluded")


def _is_specifier(text: str) -> bool:
    """uv mends the usual slips of old packages: `>=3.6.*`, `!=3.0*`, a comma too few or many."""
    text = re.sub(r"(?<=\d)\s*(?=[<>=~^!])", ",", text.replace("'", "").replace('"', ""))
    text = re.sub(r"([<>]=?\s*[\d.]*\d)\.\*", r"\1", re.sub(r"(?<=\d)\*", ".*", text))
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        return False
    return True


@checks(ENTRY_POINT)
def scripts_name_functions(subject: Subject) -> Iterator[Finding]:
    scripts = subject.artifact.scripts
    if bad := [name for name, target in scripts.items() if not SCRIPT_TARGET.fullmatch(target)]:
        yield ENTRY_POINT.finding(
            subject,
            f"no function is named in {listing(f'`{x} = {scripts[x]}`' for x in bad)}",
            [f"{subject.artifact.dist_info}/entry_points.txt"],
            details={"scripts": bad},
            items=bad,
        )
