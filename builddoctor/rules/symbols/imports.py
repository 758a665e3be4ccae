"""Findings for imports that will not resolve, one for each cause and provider."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from builddoctor.analysis.headers.lookup import export_macro_of
from builddoctor.analysis.loading.entries import Role
from builddoctor.analysis.loading.simulation import Simulation
from builddoctor.analysis.loading.usage import Use
from builddoctor.analysis.symbols import spelling
from builddoctor.analysis.symbols.binding import MissingVersion, Unbound
from builddoctor.analysis.symbols.diagnosis import Diagnosis, Diagnostician, SymbolCause
from builddoctor.analysis.symbols.triage import C_LIBRARY, Triage, triage
from builddoctor.artifacts.model import Member
from builddoctor.binaries.demangling import qualified_name, readable
from builddoctor.binaries.facts import Format
from builddoctor.loaders.site import File
from builddoctor.model.english import count, listing
from builddoctor.model.unchecked import Omitted, Unchecked
from builddoctor.platforms import interpreter, providers
from builddoctor.platforms.file_patterns import extension_name, stem
from builddoctor.platforms.interpreter import PYTHON_SYMBOL
from builddoctor.rules import Finding, Group, Rule, Severity, Sightings, Subject, checks, error_if
from builddoctor.rules.fingerprints import released_key
from builddoctor.rules.loading.failures import LESSER_USES, expectation

EXPORT_MISSING = Rule(
    name="export-missing",
    families=("exports",),
    severity=Severity.ERROR,
    summary="A library defines a symbol that is needed, but does not export it",
    explanation=(
        "Its full symbol table has the symbol hidden, or a shipped header declares it without an "
        "export macro. The finding names the macro that the library's other exports use, where "
        "headers show it. An extension that does not export its `PyInit_` function is reported too."
    ),
    example="A function of libtorch_cuda.so declared without TORCH_CUDA_CPP_API.",
    cure="Mark the declaration with the library's export macro, and include it where it is defined",
    needs_platform=True,
)
INT64_SYMBOL_MISMATCH = Rule(
    name="int64-symbol-mismatch",
    families=("exports", "abi"),
    severity=Severity.ERROR,
    summary="An import says long where the library says long long, or the reverse",
    explanation=(
        "`int64_t` is `long` on 64-bit Linux, and `long long` on macOS, Windows and 32-bit "
        "systems. The two are different types with different symbols, so the code compiles and "
        "then fails at import. torch's `data_ptr` and `item` are known without `--with`."
    ),
    example="`tensor.data_ptr<long>()` in a macOS extension.",
    cure="Write int64_t (or uint64_t, int32_t) in place of long and long long",
    needs_platform=True,
)
CXX11_ABI_MISMATCH = Rule(
    name="cxx11-abi-mismatch",
    families=("exports", "abi"),
    severity=Severity.ERROR,
    summary="A binary and its library use different std::string ABIs",
    explanation=(
        "libstdc++ has two layouts of `std::string` and `std::list`, with different symbols. "
        "torch's Linux wheels moved to the newer one in 2.6 and 2.7."
    ),
    example="An extension built for torch 2.3, checked with torch 2.14.",
    cure="Build both sides with the same _GLIBCXX_USE_CXX11_ABI",
    needs_platform=True,
)
SYMBOL_MISSING = Rule(
    name="symbol-missing",
    families=("exports",),
    severity=Severity.ERROR,
    summary="An imported symbol is in none of the libraries that the loader will search",
    explanation=(
        "The import fails with 'undefined symbol'. It is a warning for a plug-in, for one of "
        "several builds, and where macOS may find it in a system library. Symbols that name a "
        "system library are trusted, and those of a library that was not supplied are not checked."
    ),
    example="torchtext 0.18.0 needs torch::jit::parseSchemaOrName, which changed in torch 2.4.",
    cure="Link the library that defines it, or build against the version that users will have",
    needs_platform=True,
)
RULES = {
    SymbolCause.HIDDEN: EXPORT_MISSING,
    SymbolCause.INTEGER: INT64_SYMBOL_MISMATCH,
    SymbolCause.STRING_ABI: CXX11_ABI_MISMATCH,
}
MOST_NAMES_SAMPLED = 400
SETTLED_BY = {
    Omitted.DEPENDENCY: "pass --with WHEEL or --with-deps newest",
    Omitted.DRIVER: "a run where that is installed would settle them",
    Omitted.EXTERNAL: "declared external: users supply them",
}


@checks(EXPORT_MISSING, INT64_SYMBOL_MISMATCH, CXX11_ABI_MISMATCH, SYMBOL_MISSING)
def imports(subject: Subject) -> Iterator[Finding | Unchecked]:
    sorted_out = triage(subject.loading, subject.bindings, subject.torch)
    diagnoses = list(Diagnostician(subject.loading, sorted_out).run())
    diagnoses += [Diagnosis(*pair, SymbolCause.INTEGER) for pair in sorted_out.wrong_accessors]
    found = Sightings[tuple[SymbolCause, str], Diagnosis](subject, SYMBOL_MISSING)
    for item in diagnoses:
        owner = item.provider.artifact if item.provider else None
        # What a dependency lacks has one cause, whichever of its libraries was to have it.
        whole = owner is not subject.artifact and item.cause in (
            SymbolCause.ABSENT,
            SymbolCause.STRING_ABI,
        )
        framework = providers.framework_owning(item.symbol)
        if framework and item.provider is None and item.cause is SymbolCause.ABSENT:
            owner = subject.loading.dependencies.companion_named(framework.name)
        source = owner.path.name if owner and whole else item.provider.name if item.provider else ""
        path = item.unbound.image.file.member.name
        found.add((item.cause, source), path, item, rule=RULES.get(item.cause))
    failing = {item.unbound.entry.member for item in diagnoses}
    yield from (_finding(group, failing) for group in found)
    yield from _missing_versions(subject)
    yield from _not_in_python(subject, sorted_out)
    yield from _unchecked(subject, sorted_out)


def _unchecked(subject: Subject, sorted_out: Triage) -> Iterator[Unchecked]:
    by_kind = defaultdict(list)
    for source in sorted(sorted_out.unchecked):
        edge = sorted_out.links.get(source)
        by_kind[expectation(edge).kind if edge else Omitted.DEPENDENCY].append(source)
    for kind, sources in by_kind.items():
        symbols = set[str]().union(*(sorted_out.unchecked[source] for source in sources))
        what = f"{count(len(symbols), 'symbol')} from {listing(sources, 8)}"
        yield subject.unchecked(kind, sources, what, SETTLED_BY[kind])


def _is_certain(loaded: Simulation, unbound: Unbound, is_known: bool, failing: set[Member]) -> bool:
    """`is_known` if it is clear which library was to have the symbols."""
    entry = unbound.entry
    if loaded.use_of(entry, failing) is not Use.DIRECT:
        return False
    if unbound.library:
        return not unbound.library.need.optional
    if is_known:
        return True
    if unbound.image.binary.format is Format.MACHO:
        # Dynamic lookup sees all that a system library brings with it, on the user's version.
        return all(
            C_LIBRARY.match(x.need.name) or providers.provider_of(x.need.name)
            for x in unbound.opaque
        )
    # A program binds lazily, so a function that its libraries never call may be absent.
    return entry.role is not Role.EXECUTABLE or unbound.image is entry.loader.root


def _is_known(item: Diagnosis) -> bool:
    has_owner = item.twin or item.unbound.version or providers.framework_owning(item.symbol)
    return item.cause in RULES or bool(has_owner)


def _finding(group: Group[tuple[SymbolCause, str], Diagnosis], failing: set[Member]) -> Finding:
    cause, source = group.cause
    items = sorted(group.evidence, key=lambda x: (not (x.twin or x.declaration), x.symbol))
    symbols = {item.symbol: item for item in reversed(items)}
    names = listing(dict.fromkeys(qualified_name(item.symbol) for item in items), 3)
    problem, fix, more = _explain(cause, source, items)
    spelt = [readable(symbol) for symbol in reversed(symbols)]
    details = {
        "library": source or None,
        "symbols": spelt,
        "mangled": list(reversed(symbols)),
        "nearest": {readable(s): readable(d.twin.symbol) for s, d in symbols.items() if d.twin},
    }
    cases = dict.fromkeys((item.unbound, _is_known(item)) for item in items)
    is_fact = any(_is_certain(group.subject.loading, *case, failing) for case in cases)
    if not is_fact:
        use = group.subject.loading.use_of(items[0].unbound.entry, failing)
        problem += f"; {LESSER_USES.get(use, 'it may not be needed, or be found at run time')}"
    return group.finding(
        f"{group.who('needs', 'need')} {names}, {problem}",
        key=f"{released_key(cause.value)} {source.partition('-')[0]}",
        severity=error_if(is_fact),
        fix=fix,
        details=details | more,
        items=spelt,
    )


def _explain(
    cause: SymbolCause, source: str, group: list[Diagnosis]
) -> tuple[str, str | None, dict[str, object]]:
    """The rest of the message, the cure, and further details."""
    first = group[0]
    binary, twin = first.unbound.image.binary, first.twin
    if cause is SymbolCause.HIDDEN:
        return _explain_hidden(source, group)
    if cause is SymbolCause.INTEGER:
        has = (
            f"{source} has {readable(twin.symbol)}"
            if twin
            else f"libtorch has it only for int64_t, which is {spelling.int64_type(binary)} here"
        )
        return f"as {readable(first.symbol)}; {has}", None, {}
    if cause is SymbolCause.STRING_ABI:
        wanted = int(not spelling.uses_new_strings(first.symbol))
        ours, theirs = ("old", "new") if wanted else ("new", "old")
        flag = f"_GLIBCXX_USE_CXX11_ABI={wanted}"
        return (
            f"with the {ours} std::string, but {source} has the {theirs} one ({flag})",
            f"Build with -D{flag}",
            {},
        )
    if cause is SymbolCause.NOT_LINKED:
        return f"from {source}, but does not take it from there", f"Link it to {source}", {}
    if twin and twin.difference is spelling.Difference.LINKAGE:
        fix = 'Declare it extern "C" on both sides, or on neither'
        return f"which {source} exports with other linkage, as {twin.symbol}", fix, {}
    if source:
        nearest = f"; the nearest is {readable(twin.symbol)}" if twin else ""
        fix = "Build against the version that users will have, or require only versions that fit"
        return f"which {source} does not export{nearest}", fix, {}
    if PYTHON_SYMBOL.match(first.symbol) and first.unbound.entry.loader.system.libc == "bionic":
        return "but does not link libpython, as it must on Android", "Link it to libpython", {}
    if providers.CXX_RUNTIME.owns(first.symbol):
        return "but links no C++ runtime", "Link with the C++ compiler, or add -lstdc++", {}
    return "which neither Python nor any library that it links exports", None, {}


def _explain_hidden(source: str, group: list[Diagnosis]) -> tuple[str, str, dict[str, object]]:
    provider, declaration = group[0].provider, group[0].declaration
    macro = _export_macro(provider) if provider else None
    is_pe = group[0].unbound.image.binary.format is Format.PE
    mark = macro or ("__declspec(dllexport)" if is_pe else '__attribute__((visibility("default")))')
    problem = f"which {source} defines but does not export"
    fix = f"Mark the declaration with {mark}, and build {source} again"
    if declaration and declaration.macro:
        problem += f", although {declaration.path}:{declaration.line} marks it {declaration.macro}"
        fix = (
            f"Include that header where it is defined, and check that {source} is built with {mark}"
        )
    elif declaration:
        problem = f"which {source} does not export: {declaration.path}:{declaration.line} "
        problem += f"declares it without {macro or 'an export macro'}"
    elif macro:
        problem += f"; its other exports are marked {macro}"
    places = {
        f"{item.declaration.path}:{item.declaration.line}" for item in group if item.declaration
    }
    return problem, fix, {"macro": macro, "declared_at": sorted(places)}


def _export_macro(provider: File) -> str | None:
    exports = sorted(name for name in provider.member.binaries[0].exports.all if name[0] != "#")
    sample = exports[:: len(exports) // MOST_NAMES_SAMPLED + 1]
    found = (
        export_macro_of(provider.artifact, map(qualified_name, sample))
        if provider.artifact
        else None
    )
    known = providers.provider_of(provider.name)
    return found or (known.export_macros.get(stem(provider.name)) if known else None)


def _missing_versions(subject: Subject) -> Iterator[Finding]:
    found = Sightings[str, MissingVersion](subject, SYMBOL_MISSING)
    for item in subject.bindings.missing_versions:
        found.add(item.library, item.image.file.member.name, item)
    for group in found:
        library, versions = group.cause, sorted({item.version for item in group.evidence})
        imported = (
            g for x in group.evidence for g in x.image.binary.imports if g.version in versions
        )
        symbols = sorted({readable(name) for g in imported for name in g.names.all})
        problem, fix = "which it does not define", None
        if group.evidence[0].provider is None:
            problem = "but no longer links a library of that name"
            fix = "Rename libraries with a current patchelf, which also edits the version table"
        yield group.finding(
            f"{group.who('needs', 'need')} version {listing(versions)} of {library}, {problem}",
            key=f"version {library}",
            fix=fix,
            details={"library": library, "versions": versions, "symbols": symbols},
            items=symbols,
            exact_items=versions,
        )


def _not_in_python(subject: Subject, sorted_out: Triage) -> Iterator[Finding]:
    version = interpreter.exact_python(subject.artifact.tags)
    found = Sightings[tuple[int, int], str](subject, SYMBOL_MISSING)
    for unbound, name in sorted_out.not_in_python:
        module = extension_name(unbound.entry.member.name)
        is_for_it = module and module.version in (None, version)
        if version and is_for_it and unbound.entry.role is Role.EXTENSION:
            found.add(version, unbound.image.file.member.name, name)
    for group in found:
        names, python = sorted(set(group.evidence)), "CPython {}.{}".format(*group.cause)
        tags = subject.artifact.tags
        python += "t" if tags and interpreter.is_free_threaded(tags) else ""
        yield group.finding(
            f"{group.who('needs', 'need')} {listing(names)}, which {python} does not export",
            key="python",
            fix="Use the API of that version, and build with -Werror=implicit-function-declaration",
            details={"library": "python", "symbols": names, "mangled": names},
            items=names,
        )
