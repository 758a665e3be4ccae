"""Stage 1a: import the wheel's packages, as its users will."""

import json
from collections.abc import Iterable
from pathlib import Path

from builddoctor.analysis.loading.failure import Cause, LoadFailure, Obstacle, RunEvidence
from builddoctor.model.unchecked import Omitted
from builddoctor.platforms.file_patterns import is_importable
from builddoctor.smoke import load_failures
from builddoctor.smoke.context import SmokeContext, trouble
from builddoctor.smoke.worker.messages import Import, LoadReport
from builddoctor.system.processes import Death, describe_status

TORCH = Import("torch")
NO_LOADER_CAUSE = Cause(Obstacle.OTHER)


def import_packages(context: SmokeContext) -> None:
    index, environment, seen = context.index, context.environment, context.seen
    members = {str(path): name for name, path in environment.places.items()}
    Path(context.watch.manifest).write_text(json.dumps(members), encoding="utf-8")
    context.keep(context.watch)
    packages = index.packages(environment.extension_suffixes)
    sources = [name for name in packages if index.member_of(name).endswith(".py")]
    # A bare extension module cannot import torch for itself, so its users do.
    if index.is_autoloaded or (index.needs_torch and packages[:1] != sources[:1]):
        import_torch(context)
    for name in packages:
        is_main = _is_main(context, name, packages)
        # Other extension modules are left to be loaded with the libraries.
        if not seen.blocked and (is_main or name in sources):
            _import_package(context, name, is_main)
    if index.needs_torch and not context.torch_version and not seen.blocked:
        _start_again_with_torch(context)
        entries = (item for item in index.binaries if not index.is_dependency(item))
        if not all(map(index.links_torch, entries)):
            seen.blocked = None  # torch serves only a part of it


def _is_main(context: SmokeContext, name: str, packages: list[str]) -> bool:
    index = context.index
    if index.is_namesake(name) or len(packages) == 1:
        return True
    paths = (index.wheel.scheme_path(member)[1] for member in index.binaries)
    prefix = name.replace(".", "/") + "/"
    return not index.is_namesake(packages[0]) and any(x.startswith(prefix) for x in paths)


def _start_again_with_torch(context: SmokeContext) -> None:
    """Import torch first in a new worker, so that ops can be credited."""
    context.supervisor.restart()
    context.supervisor.setup.insert(1, TORCH)
    import_torch(context)


def import_torch(context: SmokeContext) -> None:
    result = context.load(TORCH)
    is_absent = isinstance(result, LoadReport) and result.absent_module == "torch"
    if not (cause := trouble(result)):
        context.keep(TORCH)
    elif context.index.is_autoloaded and not is_absent:
        _record(context, "torch", result, is_main=True)
    else:
        reason = f"it needs torch, which cannot be imported here ({cause}); see --python"
        context.seen.blocked = reason


def _import_package(context: SmokeContext, name: str, is_main: bool) -> None:
    context.progress(f"Importing {name}")
    index, seen = context.index, context.seen
    first = result = context.load(Import(name))
    lacks_torch = index.needs_torch and not (context.torch_version or index.is_torch)
    if isinstance(first, LoadReport) and first.errors and lacks_torch:
        _start_again_with_torch(context)
        if seen.blocked:
            return
        if not trouble(result := context.load(Import(name))):
            run = RunEvidence(
                f"import {name}", package=name, errors=first.errors, works_after="torch"
            )
            seen.failures.append(
                load_failures.observed(index.member_of(name), NO_LOADER_CAUSE, run, index)
            )
    if isinstance(result, Death) or result.errors:
        _record(context, name, result, is_main=is_main)
    elif result.shadowed_by:
        other = context.environment.tidy(result.shadowed_by)
        reason = f"`import {name}` gives {other}, not the wheel's copy"
        if is_main:
            seen.blocked = reason
        else:
            seen.omit(Omitted.LOAD, name, reason)
    else:
        seen.loading.passed += 1
        context.imported.append(name)
        if result.version and index.is_namesake(name):
            seen.versions[index.member_of(name)] = result.version
        if index.wheel.tags and "none" not in index.wheel.tags.abis and not index.wheel.native:
            seen.lost_modules += (x for x in result.unfound if x.startswith(f"{name}."))
        context.keep(Import(name), f"import {name}")


def _record(context: SmokeContext, name: str, result: LoadReport | Death, *, is_main: bool) -> None:
    context.seen.failures.append(failure_of(context, name, result, is_main=is_main))
    if is_main:
        context.seen.blocked = f"{name} cannot be imported"


def failure_of(
    context: SmokeContext, name: str, result: LoadReport | Death, *, is_main: bool
) -> LoadFailure:
    index, environment, code = context.index, context.environment, f"import {name}"
    run = RunEvidence(code, neighbours=environment.neighbours, package=name, is_main=is_main)
    if isinstance(result, Death):
        culprit, cause = context.died_in, Cause(Obstacle.DEATH, describe_status(result.status))
        run = run._replace(death=result)
    else:
        culprit, cause = _true_cause(context, result.errors)
        if culprit:
            retry = f"ctypes.CDLL({context.path_code(culprit)})  # shows the true cause"
            code = f"try:\n    {code}\nexcept Exception:\n    {retry}\n    raise"
        absent = result.absent_module
        run = run._replace(
            reproducer=context.reproducer(code, torch=False, wheel=False),
            errors=result.errors,
            raised_in=result.raised_in and environment.tidy(result.raised_in),
            absent_module=absent if absent and index.is_others(absent) else None,
            lost_module=absent if absent and not index.is_others(absent) else None,
            deliberate=result.deliberate,
        )
        context.is_unexplained = is_main and cause is NO_LOADER_CAUSE and not absent
    path = culprit or index.member_of(name)
    return load_failures.observed(path, cause, run, index)


def _true_cause(context: SmokeContext, errors: tuple[str, ...]) -> tuple[str | None, Cause]:
    """The loader's own complaint, which packages often swallow or replace, and its file."""
    if errors[0].startswith(("ModuleNotFound", "SyntaxError")):
        return None, NO_LOADER_CAUSE
    failed = {name: context.environment.tidy(text) for name, text in context.loads.items() if text}
    raised = [name for name, text in failed.items() if any(text[:200] in x for x in errors)]
    texts = [*((name, failed[name]) for name in (*raised, *failed)), *(("", x) for x in errors)]
    causes = [
        (name, load_failures.read_cause(text, name, context.index, errors)) for name, text in texts
    ]
    telling = (pair for pair in causes if pair[1].name)
    return next(telling, causes[0] if failed else (None, NO_LOADER_CAUSE))


def import_for_ops(context: SmokeContext, modules: Iterable[str], *, quietly: bool = False) -> None:
    """Import modules that may register ops, kernels or rules."""
    for name in dict.fromkeys(filter(is_importable, modules)):
        before = context.registrations
        if not (cause := trouble(context.load(Import(name)))):
            context.keep(Import(name), f"import {name}" if context.registrations > before else "")
        elif not quietly:
            reason = "may register ops, but cannot be imported here"
            context.seen.omit(Omitted.LOAD, name, reason, detail=cause)
