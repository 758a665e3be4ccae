"""The last stage: import every public module, and let the interpreter exit by itself."""

from builddoctor.model.unchecked import Omitted
from builddoctor.smoke.context import SmokeContext, trouble
from builddoctor.smoke.observations import BadExit
from builddoctor.smoke.stages.imports import failure_of
from builddoctor.smoke.worker.messages import Import, LoadReport
from builddoctor.system.processes import Death, is_crash

# No system or missing extra explains these.
MISTAKES = ("SyntaxError", "IndentationError", "TabError")


def import_modules(context: SmokeContext) -> list[str]:
    """Gives those that were imported. They come last, since they may change what ops do."""
    seen, done, failed = context.seen, list[str](), list[str]()
    for name in context.index.public_modules(context.imported):
        if name.startswith(tuple(f"{each}." for each in failed)):
            continue
        context.progress(f"Importing {name}")
        result = _import(context, name)
        if cause := trouble(result):
            failed.append(name)
            _record(context, name, result, cause)
        else:
            done.append(name)
            seen.loading.passed += 1
    context.supervisor.unconfirmed.clear()
    return done


def _import(context: SmokeContext, name: str) -> LoadReport | Death:
    """A failure that might be the wheel's fault is tried again in a new process."""
    context.loads.clear()
    result = context.load(Import(name))
    if isinstance(result, LoadReport) and _is_suspect(context, result):
        context.supervisor.renew()
        context.loads.clear()
        return context.load(Import(name))
    return result


def _is_suspect(context: SmokeContext, result: LoadReport) -> bool:
    if not result.errors or result.raised_in:
        return False
    if result.absent_module:
        return not context.index.is_others(result.absent_module)
    return result.errors[0].startswith(MISTAKES)


def _record(context: SmokeContext, name: str, result: LoadReport | Death, cause: str) -> None:
    seen = context.seen
    if isinstance(result, Death):
        is_fault = is_crash(result.status or 0)
    else:
        is_fault = _is_suspect(context, result)
    failure = failure_of(context, name, result, is_main=False)
    # A library that does not load has been reported with the libraries.
    is_told = failure.entry and any(failure.path == each.path for each in seen.failures)
    if is_fault and failure.run and not is_told:
        seen.failures.append(failure._replace(run=failure.run._replace(is_submodule=True)))
        return
    seen.loading.not_exercised += 1
    absent = result.absent_module if isinstance(result, LoadReport) else None
    if not is_told:
        reason = "in need of a package that is not required" if absent else "not importable here"
        seen.omit(Omitted.MODULE, name, reason, f"import {name}", absent or cause[:120])


def exit_interpreter(context: SmokeContext, modules: list[str]) -> None:
    """A crash counts if it comes again in a new process that has only imported."""
    supervisor, packages = context.supervisor, context.imported
    context.progress("Ending the interpreter")
    death = supervisor.exit()
    # A module may leave a thread running, for which Python waits.
    if not (packages and death and is_crash(death.status or 0)):
        return
    supervisor.setup[:] = [context.watch]
    for names in (packages, packages + modules) if modules else (packages,):
        first = ["torch"] if context.torch_version else []
        if any(trouble(context.load(Import(name))) for name in (*first, *names)):
            return
        if (death := supervisor.exit()) and is_crash(death.status or 0):
            member = context.index.member_of(packages[0])
            context.seen.bad_exit = BadExit(death, member, names, is_usual=names is packages)
            return
