"""Stage 1a: import the wheel's packages, as its users will."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name

from builddoctor.model.findings import Severity
from builddoctor.platforms import providers
from builddoctor.smoke import diagnosis
from builddoctor.smoke.context import SmokeContext
from builddoctor.smoke.observations import Fault, Topic, certainty
from builddoctor.smoke.supervisor import Reply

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


def import_packages(context: SmokeContext) -> Imported:
    contents, environment = context.contents, context.environment
    manifest = environment.scratch / "members.json"
    members = {str(path): name for name, path in environment.places.items()}
    manifest.write_text(json.dumps(members), encoding="utf-8")
    context.keep("loading.watch", "", manifest=str(manifest), tracks_ops=not contents.is_torch)
    state = Imported()
    packages = contents.packages(environment.extension_suffixes)
    sources = [name for name in packages if contents.member_of(name).endswith(".py")]
    # A bare extension module cannot import torch for itself, so its users do.
    if contents.is_autoloaded or (contents.needs_torch and packages[:1] != sources[:1]):
        import_torch(context, state)
    for name in packages:
        is_main = _is_main(context, name, packages)
        # Other extension modules are left to be loaded with the libraries.
        if not state.blocked and (is_main or name in sources):
            _import_package(context, state, name, is_main)
    if contents.needs_torch and not state.has_torch and not state.blocked:
        _put_torch_first(context)
        import_torch(context, state)
        entries = (item for item in contents.binaries if not contents.is_dependency(item))
        if not all(map(contents.links_torch, entries)):
            state.blocked = None  # torch serves only a part of it
    return state


def _is_main(context: SmokeContext, name: str, packages: list[str]) -> bool:
    contents = context.contents
    if contents.is_namesake(name) or len(packages) == 1:
        return True
    paths = (contents.wheel.scheme_path(member)[1] for member in contents.binaries)
    prefix = name.replace(".", "/") + "/"
    return not contents.is_namesake(packages[0]) and any(x.startswith(prefix) for x in paths)


def _put_torch_first(context: SmokeContext) -> None:
    """Ops can be credited to a library only if torch is there when it loads."""
    context.supervisor.restart()
    del context.supervisor.setup[1:]
    for line in context.preamble:
        context.supervisor.setup.append((IMPORT, {"name": line.removeprefix("import ")}))
    context.supervisor.setup.insert(1, (IMPORT, {"name": "torch"}))


def ask_import(context: SmokeContext, state: Imported, name: str) -> Reply:
    slow = context.contents.needs_torch or "torch" in declared(context) or name == "torch"
    seconds = context.first_time_seconds if slow and not state.has_torch else None
    return absorb(state, context.supervisor.case(IMPORT, seconds, name=name))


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


def import_torch(context: SmokeContext, state: Imported) -> None:
    reply = ask_import(context, state, "torch")
    if succeeded(reply):
        context.keep(IMPORT, "", name="torch")
    elif context.contents.is_autoloaded and (reply.value or {}).get("absent_module") != "torch":
        _report(context, state, "torch", reply, is_main=True)
    else:
        cause = reply.death or reply.value["errors"][0]
        state.blocked = f"it needs torch, which cannot be imported here ({cause}); see --python"


def _import_package(context: SmokeContext, state: Imported, name: str, is_main: bool) -> None:
    context.progress(f"Importing {name}")
    reply = ask_import(context, state, name)
    contents = context.contents
    lacks_torch = reply.value and not reply.value["has_torch"] and not contents.is_torch
    if not succeeded(reply) and contents.needs_torch and lacks_torch:
        _put_torch_first(context)
        import_torch(context, state)
        if state.blocked:
            return
        first, reply = reply, ask_import(context, state, name)
        if succeeded(reply):
            cause = context.environment.tidy(first.value["errors"][-1])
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
            context.results.faults.append(fault)
    if not succeeded(reply):
        _report(context, state, name, reply, is_main=is_main)
    elif other := reply.value["shadowed_by"]:
        reason = f"`import {name}` gives {context.environment.tidy(other)}, not the wheel's copy"
        if is_main:
            state.blocked = reason
        else:
            context.results.gap(name, reason)
    else:
        context.loading.passed += 1
        context.keep(IMPORT, f"import {name}", name=name)


def declared(context: SmokeContext) -> set[str]:
    metadata = context.contents.wheel.metadata
    return {canonicalize_name(item.name) for item in (metadata.requirements if metadata else ())}


def is_others_module(context: SmokeContext, module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    return bool(top) and not any(
        path.startswith((f"{top}/", f"{top}.")) for path in context.contents.site
    )


def _absence_excuse(context: SmokeContext, module: str | None) -> str | None:
    if not module or not is_others_module(context, module):
        return None
    top = module.partition(".")[0]
    # Many extensions leave it to their users to choose a build of torch.
    optional = any(providers.resembles(top, name) for name in declared(context)) or top == "torch"
    if optional and "." not in module:
        return f"it imports {top}, which is not installed here; install that, or see --python"
    return None


def _excuse(context: SmokeContext, reply: Reply, cause: diagnosis.Cause | None) -> str | None:
    """Why a failed import is the environment's fault."""
    if reply.death:
        return None
    absent, elsewhere = reply.value["absent_module"], reply.value["raised_in"]
    if elsewhere and (
        is_others_module(context, absent) or (cause and not any(reply.value["loads"].values()))
    ):
        return context.environment.tidy(
            f"{elsewhere}, not the wheel's, raises {reply.value['errors'][0]}"
        )
    if cause and (reason := diagnosis.excuse(cause, context.contents)):
        return f"it is {reason} ({cause.library})"
    return _absence_excuse(context, absent)


def _report(
    context: SmokeContext, state: Imported, name: str, reply: Reply, *, is_main: bool
) -> None:
    contents, tidy = context.contents, context.environment.tidy
    errors = [tidy(text) for text in reply.value["errors"]] if reply.value else []
    culprit, cause = _true_cause(context, state, errors)
    if reason := _excuse(context, reply, cause):
        context.loading.not_exercised += 1
        if is_main:
            state.blocked = f"{name} cannot be imported: {reason}"
        else:
            context.results.gap(f"import {name}", reason)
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
        retry = f"ctypes.CDLL({context.path_code(culprit)})  # shows the true cause"
        code = f"try:\n    {code}\nexcept Exception:\n    {retry}\n    raise"
    context.results.faults.append(
        Fault(
            Topic.IMPORT,
            key,
            certainty(is_main and not environmental),
            message,
            (culprit or contents.member_of(name),),
            reproducer=context.reproducer(code, torch=False, wheel=False),
            details=details,
        )
    )
    if is_main:
        state.blocked = f"{name} cannot be imported"
        state.unexplained = bool(errors) and not cause and not reply.value["absent_module"]


def _true_cause(
    context: SmokeContext, state: Imported, errors: list[str]
) -> tuple[str | None, diagnosis.Cause | None]:
    """The loader's own complaint, which packages often swallow or replace."""
    contents, environment = context.contents, context.environment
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
