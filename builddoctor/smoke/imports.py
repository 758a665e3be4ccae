"""Stage 1a: import the wheel's packages, as its users will."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name

from builddoctor.findings import Severity
from builddoctor.platforms import providers
from builddoctor.smoke import diagnosis
from builddoctor.smoke.results import Fault, Topic, certainty
from builddoctor.smoke.supervisor import Reply
from builddoctor.smoke.trial import Trial

IMPORT = "loading.import_module"
# A package's own way of saying that the machine lacks something.
ABOUT_THE_MACHINE = re.compile(
    r"(?i)\b(?:no|not|n't|unable|failed|missing|requires?)\b.*\b(?:gpus?|cuda|rocm|driver|display)\b"
    r"|\b(?:gpus?|cuda|rocm|driver|display|library)\b.*\b(?:not|unavailable|missing)\b"
    r"|(?:unable to|could ?n.t|cannot|failed to) (?:find|locate) .*lib"
)


@dataclass
class Imported:
    """`loads` holds, for each library that the packages tried to load, why it failed, or None."""

    loads: dict[str, str | None] = field(default_factory=dict)
    has_torch: bool = False
    registrations: int = 0
    # Why no kernel can be tried.
    blocked: str | None = None
    # The main package failed, and no loader said why.
    unexplained: bool = False


def import_packages(trial: Trial) -> Imported:
    contents, environment = trial.contents, trial.environment
    manifest = environment.scratch / "members.json"
    members = {str(path): name for name, path in environment.places.items()}
    manifest.write_text(json.dumps(members), encoding="utf-8")
    trial.keep("loading.watch", "", manifest=str(manifest), tracks_ops=not contents.is_torch)
    state = Imported()
    packages = contents.packages(environment.extension_suffixes)
    sources = [name for name in packages if contents.member_of(name).endswith(".py")]
    # A bare extension module cannot import torch for itself, so its users do.
    if contents.is_autoloaded or (contents.needs_torch and packages[:1] != sources[:1]):
        import_torch(trial, state)
    for name in packages:
        is_main = _is_main(trial, name, packages)
        # Other extension modules are left to be loaded with the libraries.
        if not state.blocked and (is_main or name in sources):
            _import_package(trial, state, name, is_main)
    if contents.needs_torch and not state.has_torch and not state.blocked:
        _put_torch_first(trial)
        import_torch(trial, state)
        entries = (item for item in contents.binaries if not contents.is_dependency(item))
        if not all(map(contents.links_torch, entries)):
            state.blocked = None  # torch serves only a part of it
    return state


def _is_main(trial: Trial, name: str, packages: list[str]) -> bool:
    contents = trial.contents
    if contents.is_namesake(name) or len(packages) == 1:
        return True
    paths = (contents.wheel.scheme_path(member)[1] for member in contents.binaries)
    prefix = name.replace(".", "/") + "/"
    return not contents.is_namesake(packages[0]) and any(x.startswith(prefix) for x in paths)


def _put_torch_first(trial: Trial) -> None:
    """Ops can be credited to a library only if torch is there when it loads."""
    trial.supervisor.restart()
    del trial.supervisor.setup[1:]
    for line in trial.preamble:
        trial.supervisor.setup.append((IMPORT, {"name": line.removeprefix("import ")}))
    trial.supervisor.setup.insert(1, (IMPORT, {"name": "torch"}))


def ask_import(trial: Trial, state: Imported, name: str) -> Reply:
    slow = trial.contents.needs_torch or "torch" in declared(trial) or name == "torch"
    seconds = trial.first_time_seconds if slow and not state.has_torch else None
    return absorb(state, trial.supervisor.case(IMPORT, seconds, name=name))


def absorb(state: Imported, reply: Reply) -> Reply:
    if reply.bug:
        raise RuntimeError(reply.bug.strip().splitlines()[-1])
    if reply.value:
        state.loads |= reply.value["loads"]
        state.has_torch = reply.value["has_torch"]
        state.registrations = reply.value["registrations"]
    return reply


def succeeded(reply: Reply) -> bool:
    return reply.passed and not reply.value["errors"]


def import_torch(trial: Trial, state: Imported) -> None:
    reply = ask_import(trial, state, "torch")
    if succeeded(reply):
        trial.keep(IMPORT, "", name="torch")
    elif trial.contents.is_autoloaded and (reply.value or {}).get("absent_module") != "torch":
        _report(trial, state, "torch", reply, is_main=True)
    else:
        cause = reply.death or reply.value["errors"][0]
        state.blocked = f"it needs torch, which cannot be imported here ({cause}); see --python"


def _import_package(trial: Trial, state: Imported, name: str, is_main: bool) -> None:
    trial.progress(f"Importing {name}")
    reply = ask_import(trial, state, name)
    contents = trial.contents
    lacks_torch = reply.value and not reply.value["has_torch"] and not contents.is_torch
    if not succeeded(reply) and contents.needs_torch and lacks_torch:
        _put_torch_first(trial)
        import_torch(trial, state)
        if state.blocked:
            return
        first, reply = reply, ask_import(trial, state, name)
        if succeeded(reply):
            cause = trial.environment.tidy(first.value["errors"][-1])
            message = f"import {name} fails unless torch is imported first: {cause}"
            place = (contents.member_of(name),)
            fault = Fault(
                Topic.IMPORT,
                name,
                Severity.WARNING,
                message,
                place,
                None,
                f"import {name}",
                {"needs": "torch"},
            )
            trial.results.faults.append(fault)
    if not succeeded(reply):
        _report(trial, state, name, reply, is_main=is_main)
    elif other := reply.value["shadowed_by"]:
        reason = f"`import {name}` gives {trial.environment.tidy(other)}, not the wheel's copy"
        if is_main:
            state.blocked = reason
        else:
            trial.results.gap(name, reason)
    else:
        trial.loading.passed += 1
        trial.keep(IMPORT, f"import {name}", name=name)


def declared(trial: Trial) -> set[str]:
    metadata = trial.contents.wheel.metadata
    return {canonicalize_name(item.name) for item in (metadata.requirements if metadata else ())}


def is_others_module(trial: Trial, module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    return bool(top) and not any(
        path.startswith((f"{top}/", f"{top}.")) for path in trial.contents.site
    )


def _absence_excuse(trial: Trial, module: str | None) -> str | None:
    if not module or not is_others_module(trial, module):
        return None
    top = module.partition(".")[0]
    # Many extensions leave it to their users to choose a build of torch.
    optional = any(providers.resembles(top, name) for name in declared(trial)) or top == "torch"
    if optional and "." not in module:
        return f"it imports {top}, which is not installed here; install that, or see --python"
    return None


def _excuse(trial: Trial, reply: Reply, cause: diagnosis.Cause | None) -> str | None:
    """Why a failed import is the environment's fault."""
    if reply.death:
        return None
    absent, elsewhere = reply.value["absent_module"], reply.value["raised_in"]
    if elsewhere and (
        is_others_module(trial, absent) or (cause and not any(reply.value["loads"].values()))
    ):
        return trial.environment.tidy(
            f"{elsewhere}, not the wheel's, raises {reply.value['errors'][0]}"
        )
    if cause and (reason := diagnosis.excuse(cause, trial.contents)):
        return f"it is {reason} ({cause.library})"
    return _absence_excuse(trial, absent)


def _report(trial: Trial, state: Imported, name: str, reply: Reply, *, is_main: bool) -> None:
    contents, tidy = trial.contents, trial.environment.tidy
    errors = [tidy(text) for text in reply.value["errors"]] if reply.value else []
    culprit, cause = _true_cause(trial, state, errors)
    if reason := _excuse(trial, reply, cause):
        trial.loading.not_exercised += 1
        if is_main:
            state.blocked = f"{name} cannot be imported: {reason}"
        else:
            trial.results.gap(f"import {name}", reason)
        return
    key, details = name, {"module": name}
    if reply.death:
        culprit = reply.journal.get("loading")
        message = f"import {name} {reply.death}" + (f" while loading {culprit}" if culprit else "")
    elif cause:
        key, details = cause.key, details | cause.details
        subject = f"{culprit.rpartition('/')[2]} does not load: " if culprit else ""
        message = f"import {name} fails because {subject}{cause}"
        if cause.text not in errors[0]:
            message += f" (users see only: {errors[0]})"
    else:
        message = f"import {name} fails with {errors[0]}"
        if len(errors) > 1:
            message += f", after {errors[-1]}"
    environmental = any(map(ABOUT_THE_MACHINE.search, errors))
    if cause:
        is_usual = (
            diagnosis.is_common_package(cause.library) and cause.library not in contents.shipped
        )
        environmental = is_usual or diagnosis.is_shadowed(cause, contents)
    code = f"import {name}"
    if culprit and cause:
        retry = f"ctypes.CDLL({trial.path_code(culprit)})  # shows the true cause"
        code = f"try:\n    {code}\nexcept Exception:\n    {retry}\n    raise"
    trial.results.faults.append(
        Fault(
            Topic.IMPORT,
            key,
            certainty(is_main and not environmental),
            message,
            (culprit or contents.member_of(name),),
            reproducer=trial.reproducer(code, torch=False, wheel=False),
            details=details,
        )
    )
    if is_main:
        state.blocked = f"{name} cannot be imported"
        state.unexplained = bool(errors) and not cause and not reply.value["absent_module"]


def _true_cause(
    trial: Trial, state: Imported, errors: list[str]
) -> tuple[str | None, diagnosis.Cause | None]:
    """The loader's own complaint, which packages often swallow or replace."""
    contents, environment = trial.contents, trial.environment
    failed = {name: environment.tidy(text) for name, text in state.loads.items() if text}
    raised = [name for name, text in failed.items() if any(text[:200] in x for x in errors)]
    causes = [
        (name, diagnosis.read_cause(text, member, contents, environment.neighbours))
        for name, text, member in (
            *((name, failed[name], contents.wheel.members[name]) for name in (*raised, *failed)),
            *((None, text, None) for text in errors),
        )
    ]
    telling = (pair for pair in causes if pair[1].library or pair[1].symbol)
    is_unrelated = any(text.startswith(("ModuleNotFound", "SyntaxError")) for text in errors[:1])
    if is_unrelated or not errors:
        return None, None
    return next(telling, causes[0] if failed else (None, None))
