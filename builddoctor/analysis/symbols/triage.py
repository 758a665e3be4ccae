"""Sort the imports that no examined library exports: supplied elsewhere, unchecked, or suspect."""

from collections import defaultdict
from dataclasses import dataclass, field

from builddoctor.analysis.loading.entries import Role
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.analysis.symbols import spelling
from builddoctor.analysis.symbols.binding import Bindings, Unbound
from builddoctor.analysis.symbols.torch_range import TorchRange
from builddoctor.binaries.facts import Format
from builddoctor.loaders.loader import Edge, Status
from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms import interpreter, providers
from builddoctor.platforms.providers import Provider

C_LIBRARY = lazy(
    r"lib(?:c|m|dl|rt|pthread|util|resolv|nsl|anl|mvec|atomic)\.|ld[-.6]|/usr/lib/libSystem"
)
# Reserved names are the C library's or the compiler's, but for these runtimes, which need a link.
RESERVED = lazy(
    r"_Unwind_|_ITM_|_Jv_|_ZGV[a-z]|dyld_|__(?!kmpc|cuda|hip|gxx_|dynamic_cast|\w+_MOD_|[atm]san_"
    r"|ubsan_|gcov|svml|intel_|cxa_(?!atexit|finalize|thread_atexit_impl|at_quick))"
)
# With glibc, whose own are listed, only these are left: libgcc's, and the linker's.
OF_THE_COMPILER = lazy(
    r"_Unwind_|_ITM_|_Jv_|_ZGV[a-z]|__(?:aeabi|aarch64|gnu|gcc|atomic|sync|emutls|cpu|bid|dpd|gmon"
    r"|splitstack|morestack|generic|sfp|libc|stack_chk|start|stop|dso)_|__(?:de)?register_frame"
    r"|__clear_cache|__enable_execute_stack|__[a-z]+[sdtxhqbk][ifc]\d?(?:_\w+)?$"
)
NOT_EXAMINED = (Status.UNCHECKED, Status.EXTERNAL)
Unexamined = list[tuple[Edge, Provider | None]]


@dataclass(eq=False)
class Suspects:
    """Imports that may be faults. `excuses` has the unexamined library that may hold each."""

    unbound: Unbound
    names: set[str] = field(default_factory=set)
    excuses: dict[str, Edge] = field(default_factory=dict)


@dataclass
class Triage:
    """The unresolved imports, sorted by what is to be said of them."""

    suspects: list[Suspects] = field(default_factory=list)
    # By where they are expected from; and for each library among those, the link to it.
    unchecked: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    links: dict[str, Edge] = field(default_factory=dict)
    wrong_accessors: list[tuple[Unbound, str]] = field(default_factory=list)
    not_in_python: list[tuple[Unbound, str]] = field(default_factory=list)

    def excuse(self, symbol: str, edge: Edge) -> None:
        """List a symbol as not checked, unless its library is missing or is the system's."""
        if edge.status in NOT_EXAMINED:
            name = edge.need.name.rpartition("/")[2]
            self.unchecked[name].add(symbol)
            self.links[name] = edge


def triage(loaded: Simulation, bindings: Bindings, torch: TorchRange) -> Triage:
    """Without the names for which the index of torch's releases has answered."""
    result, settled = Triage(), torch.settled_symbols
    for unbound in bindings.unbound:
        suspects = Suspects(unbound)
        names = unbound.names if unbound.library else _not_built_in(loaded, unbound, result)
        sources = _sources(unbound)
        others = [(edge, known) for edge, known in sources if known is not torch.provider]
        for name in names - settled:
            is_own = not unbound.library and torch.disowns(name, unbound.image.binary)
            _sort(loaded, name, others if is_own else sources, suspects, result)
        if suspects.names:
            result.suspects.append(suspects)
    return result


def _not_built_in(loaded: Simulation, unbound: Unbound, result: Triage) -> set[str]:
    """Without what the interpreter and the C library always supply."""
    names = set(unbound.names)
    tags = loaded.artifact.tags
    system, edges = unbound.entry.loader.system, unbound.entry.loader.edges
    # On Android the interpreter is a library like any other, whose symbols are not global.
    has_python = system.libc != "bionic" or any(x.status is Status.INTERPRETER for x in edges)
    pythons = frozenset(x for x in names if has_python and interpreter.may_be_pythons(x, tags))
    absent = interpreter.absent_from(pythons, tags)
    result.not_in_python += [(unbound, n) for n in absent - loaded.exporters(absent).keys()]
    names -= pythons
    if names:
        names -= system.symbols
        private = system.private_symbols
        names.difference_update(*(private.get(x.need.name, ()) for x in unbound.opaque))
    reserved = {"glibc": OF_THE_COMPILER, "musl": None}.get(system.libc or "", RESERVED)
    return {name for name in names if not (reserved and reserved.match(name))}


def _sources(unbound: Unbound) -> Unexamined:
    """The libraries not examined that could hold more than the C library does."""
    return [
        (edge, providers.provider_of(edge.need.name))
        for edge in unbound.opaque
        if unbound.library or edge.status is not Status.INTERPRETER
        if unbound.library or edge.status is not Status.SYSTEM or not _is_spent(unbound, edge)
    ]


def _is_spent(unbound: Unbound, edge: Edge) -> bool:
    """Whether a system library is known not to have what is left over."""
    # Apple's linker leaves to dynamic lookup only what none of the libraries that it was given has.
    binary = unbound.image.binary
    is_two_level = binary.format is Format.MACHO and not binary.flat_namespace
    was_asked = is_two_level and edge.source is unbound.image and not unbound.is_weak
    return was_asked or C_LIBRARY.match(edge.need.name) is not None


def _sort(
    loaded: Simulation, name: str, sources: Unexamined, suspects: Suspects, result: Triage
) -> None:
    unbound = suspects.unbound
    framework = providers.framework_owning(name)
    if framework and not _is_examined(loaded, unbound, framework):
        if spelling.is_wrong_accessor(name, unbound.image.binary, framework):
            result.wrong_accessors.append((unbound, name))
        elif unbound.library and sources:
            result.excuse(name, sources[0][0])
        elif unbound.library:
            suspects.names.add(name)
        else:
            result.unchecked[framework.name].add(name)
        return
    owner = next(
        (e for e, known in sources if unbound.library or (known and known.owns(name))), None
    )
    if owner:
        result.excuse(name, owner)
    elif unbound.library or not _is_in_process(loaded, unbound, name, result):
        suspects.names.add(name)
        for edge, known in sources if not framework else ():
            if known is None or known.may_export(name):
                suspects.excuses.setdefault(name, edge)
                # Any library may keep a hidden copy of what an unknown one exports.
                if (
                    edge.status is not Status.SYSTEM
                    and not (known and known.is_framework)
                    and edge.source is unbound.image
                ):
                    suspects.names.discard(name)
                    result.excuse(name, edge)


def _is_examined(loaded: Simulation, unbound: Unbound, framework: Provider) -> bool:
    """Whether the framework's libraries that it will get are here to be examined."""
    if any(providers.provider_of(image.file.name) is framework for image in unbound.scope):
        return not any(
            edge.status in NOT_EXAMINED and providers.provider_of(edge.need.name) is framework
            for edge in unbound.opaque
        )
    return not loaded.dependencies.bringing(framework)


def _is_in_process(loaded: Simulation, unbound: Unbound, name: str, result: Triage) -> bool:
    """Whether something that is not linked may put the symbol into the global scope."""
    is_macho = unbound.image.binary.format is Format.MACHO
    if is_macho and (
        providers.CXX_RUNTIME.owns(name) or providers.APPLE_PROCESS_SYMBOLS.match(name)
    ):
        return True
    if unbound.entry.role is Role.EXECUTABLE:
        return False
    for framework in providers.FRAMEWORKS:
        for provider in (item for item in framework.loads_globally if item.owns(name)):
            if framework in providers.frameworks_of(
                e.need.name for e in unbound.entry.loader.edges
            ):
                result.unchecked[f"{provider.name}, which {framework.name} loads"].add(name)
                return True
    return False
