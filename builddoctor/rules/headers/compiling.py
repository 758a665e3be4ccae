"""`--compile`: a real compiler's verdict on each header, for each target."""

from __future__ import annotations

import fnmatch
import tempfile
from collections import defaultdict
from collections.abc import Generator, Iterator
from pathlib import Path

from builddoctor.analysis.headers.compile_header import CompileFailure, HeaderCompiler
from builddoctor.analysis.headers.compiler import Compiler
from builddoctor.analysis.headers.staging import Stage
from builddoctor.analysis.headers.tree import SourceTree
from builddoctor.artifacts.model import Kind
from builddoctor.cxx import filenames
from builddoctor.model import limits
from builddoctor.model.english import files, listing
from builddoctor.model.errors import CannotCheckError
from builddoctor.model.unchecked import Omitted, Unchecked
from builddoctor.platforms.targets import TARGETS, Target
from builddoctor.rules import Finding, Rule, Severity, Subject, checks
from builddoctor.rules.fingerprints import released_key
from builddoctor.system import processes

HEADER_DOES_NOT_COMPILE = Rule(
    name="header-does-not-compile",
    families=("headers",),
    severity=Severity.ERROR,
    summary="With `--compile`: a header, included alone, does not compile for a target",
    explanation=(
        "Each chosen header is compiled for each `--target`, or else for the wheel's own "
        "platform, as C++17, then C++20, then C; one success is enough. Each type with an "
        "`operator<<` is then printed, also with each macro that guards the operator defined, "
        "and an ambiguity fails. Headers that stop at the same error are one finding. A header "
        "that needs another project's, or that refuses with `#error`, is listed as unchecked."
    ),
    example="A header uses std::vector and relies on its includer for <vector>.",
    cure="Fix the quoted error, so that the header compiles alone on that target",
)
DEFAULT_TARGET = "x86_64-linux"
Job = tuple[str, Target]


@checks(HEADER_DOES_NOT_COMPILE)
def check_compiles(subject: Subject) -> Iterator[Finding | Unchecked]:
    if not subject.options.compile:
        if HEADER_DOES_NOT_COMPILE.name in subject.options.select:
            yield subject.unchecked(Omitted.COMPILATION, [], "compiling headers", "pass --compile")
        return
    tree = subject.tree
    headers = yield from _chosen_headers(subject, tree)
    if not headers:
        return
    asked = subject.asked_targets or subject.promised_targets or [TARGETS[DEFAULT_TARGET]]
    with tempfile.TemporaryDirectory(prefix="builddoctor-", ignore_cleanup_errors=True) as scratch:
        compiler = Compiler(subject.options.compiler, Path(scratch))
        jobs: list[Job] = []
        for target in asked:
            try:
                compiler.require_target(target)
            except CannotCheckError as error:
                what = f"headers for {target.name}"
                yield subject.unchecked(Omitted.COMPILATION, [target.name], what, str(error))
                continue
            others = [] if subject.options.headers else _for_other_platforms(headers, target)
            jobs += [(header, target) for header in headers if header not in others]
            if others:
                reason = "their paths name other platforms; --header compiles them anyway"
                what = f"{listing(others)} for {target.name}"
                yield subject.unchecked(Omitted.HEADER, others, what, reason)
        stage = Stage(tree, subject.options.defines, Path(scratch))
        outcomes = _run_all(subject, HeaderCompiler(tree, stage, compiler), jobs)
    for outcome, failed in outcomes.items():
        yield _report(subject, outcome, failed)


def _for_other_platforms(headers: list[str], target: Target) -> list[str]:
    return [header for header in headers if not target.may_compile(header)]


def _chosen_headers(subject: Subject, tree: SourceTree) -> Generator[Unchecked, None, list[str]]:
    chosen: dict[str, None] = {}
    for pattern in subject.options.headers:
        ending = "*/" + pattern.replace("\\", "/").removeprefix("./")
        matches = [path for path in tree.headers() if fnmatch.fnmatchcase(f"/{path}", ending)]
        chosen |= dict.fromkeys(matches)
        if not matches:
            what, reason = f"--header {pattern}", "it matches no header"
            yield subject.unchecked(Omitted.COMPILATION, [pattern], what, reason)
    if not subject.options.headers:
        parts = [path for path in tree.headers() if not _stands_alone(tree, path)]
        chosen = dict.fromkeys(sorted(set(tree.headers()) - set(parts)))
        if parts:
            reason = "they are GPU code, or not whole headers; --header compiles them anyway"
            yield subject.unchecked(Omitted.HEADER, parts, f"compiling {listing(parts)}", reason)
    if len(chosen) > limits.COMPILED_HEADERS:
        raise CannotCheckError(
            f"{len(chosen):,} headers are past the limit of {limits.COMPILED_HEADERS:,} for "
            "--compile; choose the public ones with --header"
        )
    return list(chosen)


def _stands_alone(tree: SourceTree, path: str) -> bool:
    """Whether it is a whole header for the host; include/Makefile is none at all."""
    facts = tree.sources[path]
    is_header = bool(filenames.suffix(path) or facts.includes or facts.macro_words)
    return is_header and not filenames.is_fragment(path) and not filenames.is_gpu_source(path)


def _run_all(
    subject: Subject, compiler: HeaderCompiler, jobs: list[Job]
) -> dict[CompileFailure | str, list[Job]]:
    """The jobs that did not pass, by their failure or by why they could not be run."""
    outcomes: defaultdict[CompileFailure | str, list[Job]] = defaultdict(list)
    with processes.threads(subject.options.jobs) as threads:
        pending = [threads.submit(compiler.run, *job) for job in jobs]
        for number, (job, future) in enumerate(zip(jobs, pending, strict=True), 1):
            subject.progress(f"Compiling {job[0]} for {job[1].name} ({number}/{len(jobs)})")
            try:
                if failure := future.result():
                    outcomes[failure].append(job)
            except CannotCheckError as error:
                outcomes[str(error)].append(job)
    return outcomes


def _report(
    subject: Subject, outcome: CompileFailure | str, jobs: list[Job]
) -> Finding | Unchecked:
    headers = list(dict.fromkeys(header for header, _ in jobs))
    targets = list(dict.fromkeys(target.name for _, target in jobs))
    what = f"compiling {listing(headers)} for {listing(targets, len(targets))}"
    if isinstance(outcome, str):
        return subject.unchecked(Omitted.COMPILATION, headers, what, outcome)
    if outcome.is_refusal:
        reason = f"it stops at #error {outcome.message.removeprefix('#error ')}"
        return subject.unchecked(Omitted.HEADER_REFUSED, headers, what, reason)
    if outcome.missing_file and not _is_own(subject, outcome):
        reason = f"{outcome.missing_file} is not at hand; pass -I or --with"
        return subject.unchecked(Omitted.COMPILATION, headers, what, reason)
    place, error, key = outcome.place, outcome.message, outcome.message
    if name := outcome.printed_type:
        error, key = f"printing a {name}: {error}", released_key("unprintable", name, error)
    elif name := outcome.outside:
        error, key = f"{error} (in {name})", released_key("outside_header", error, name)
    setting = f" with -D{outcome.macro}" if outcome.macro else ""
    where = f"{place.path.rpartition('/')[2]}:{place.line}: " if place else ""
    return HEADER_DOES_NOT_COMPILE.finding(
        subject,
        f"{files(headers, 'does', 'do')} not compile for {listing(targets, len(targets))}"
        f"{setting}: {where}{error}",
        [*(h for h in headers if not place or h != place.path), *([place] if place else [])],
        key=f"{place.path if place else headers[0]} {key}",
        details={"headers": headers, "targets": targets, "error": error, "macro": outcome.macro},
    )


def _is_own(subject: Subject, failure: CompileFailure) -> bool:
    """Whether the wheel has lost the missing file. A bare name may be anyone's."""
    absent = subject.tree.missing_includes.get(failure.place.path, []) if failure.place else []
    is_wheel = subject.artifact.kind is Kind.WHEEL
    return is_wheel and any(each[1:] == failure.missing_file and "/" in each for each in absent)
