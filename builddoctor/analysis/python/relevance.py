"""Which functions bear on loading, by their words. The rest are followed only for a value."""

import ast
import functools

from builddoctor.analysis.python.calls import LOADING_CALLS, SEARCH_VARIABLES
from builddoctor.analysis.python.sources import Module, Sources
from builddoctor.analysis.python.values import Function, Imported, Namespace
from builddoctor.model.lazy_regex import lazy

WORD = lazy(r"\w+")
IMPORTING = frozenset(("import", "import_module", "__import__"))
LOADING = frozenset((*LOADING_CALLS, *SEARCH_VARIABLES))
LOADING_TEXT = lazy("|".join((*LOADING_CALLS, r"""PATH['"]\] *\+?=[^=]""")).encode())
OUTER_DEFINITION, ANY_DEFINITION = lazy(r"\n(?:def|class) "), lazy(r"\n[ \t]*def ")
QUOTED_WORD = lazy(r"""['"/](?:lib)?(\w+)['".]""")


class Relevance:
    """What the text of a distribution's modules and functions says that they may do."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self.module_loads = functools.cache(self._module_loads)
        self._lines = functools.cache(self._split)
        self._words = functools.cache(self._words_in)
        self._loaders = functools.cache(self._loading_functions)

    def _module_loads(self, module: Module) -> bool:
        member = module.file.member if module.file and not module.is_extension else None
        if member is None or not self._sources.may_load(member):
            return False
        return LOADING_TEXT.search(self._sources.text(member)) is not None

    def _split(self, module: Module) -> list[str]:
        text = self._sources.text(module.file.member) if module.file else b""
        return text.decode(errors="replace").split("\n")

    def _text(self, module: Module, node: ast.stmt | ast.expr) -> str:
        return " ".join(self._lines(module)[node.lineno - 1 : node.end_lineno])

    def _words_in(self, module: Module, node: ast.stmt | ast.expr) -> frozenset[str]:
        return frozenset(WORD.findall(self._text(module, node)))

    def _loading_functions(self, module: Module) -> frozenset[str]:
        """The words for loading in a module: the calls, and its own functions that make them."""
        if not self.module_loads(module):
            return frozenset()
        # Parsing would take many times as long.
        text = "\n".join(self._lines(module))
        parts = (
            part for start in (OUTER_DEFINITION, ANY_DEFINITION) for part in start.split(text)[1:]
        )
        bodies = [(words[0], set(words)) for words in map(WORD.findall, parts) if words]
        marks = LOADING
        while (
            fresh := {name for name, words in bodies if words & marks and name[:2] != "__"} - marks
        ):
            marks |= fresh
        return marks

    def may_call_loader(self, module: Module) -> bool:
        """Whether it makes a call that loads, or names a function of the package's that does."""
        if self.module_loads(module):
            return True
        return not self._all_loaders.isdisjoint(WORD.findall(" ".join(self._lines(module))))

    @functools.cached_property
    def _all_loaders(self) -> frozenset[str]:
        names = (self._loaders(module) for module, _ in self._sources.loaders)
        return frozenset[str]().union(*names) - LOADING

    def loads(self, function: Function) -> bool:
        """Whether it names a call that loads, or a function of the package's that does."""
        module = function.scope.module
        words = self._words(module, function.node)
        if not words.isdisjoint(self._loaders(module)):
            return True
        imported = (x for word in words for x in _module_scope(function).variables.get(word, ()))
        sources = (x for x in imported if isinstance(x, Imported) and x.module is not module)
        return any(
            not self._loaders(x.module).isdisjoint([x.name] if x.name else words) for x in sources
        )

    def imports(self, function: Function) -> bool:
        return not IMPORTING.isdisjoint(self._words(function.scope.module, function.node))

    def names_a_binary(self, function: Function) -> bool:
        """Whether it may import one, or has one's name in a string."""
        module, names = function.scope.module, self._binary_names
        if self.imports(function):
            return not names.isdisjoint(self._words(module, function.node))
        return not names.isdisjoint(QUOTED_WORD.findall(self._text(module, function.node)))

    @functools.cached_property
    def _binary_names(self) -> set[str]:
        files = self._sources.site.files_of(self._sources.artifact)
        names = {file.name.partition(".")[0] for file in files if file.member.binaries}
        return names | {name.removeprefix("lib") for name in names}


def _module_scope(function: Function) -> Namespace:
    scope = function.scope
    while scope.kind == "call":
        scope = scope.parents[0]
    return scope
