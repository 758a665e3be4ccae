"""What a distribution's own Python does before one of its binaries is loaded."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from builddoctor.analysis.python import loading_calls
from builddoctor.analysis.python.loading_calls import Effect, LoadingCall
from builddoctor.artifacts.model import Artifact, Member
from builddoctor.artifacts.scan import LOADING_WORDS, may_run_on_import
from builddoctor.loaders.site import File, Site
from builddoctor.model.lazy_regex import lazy
from builddoctor.platforms.file_patterns import stem, without_variant

SEPARATORS = lazy(r"[/\\]")
GLOBAL_MODE = lazy(rb"RTLD_GLOBAL|(?:mode *= *|setdlopenflags\([^\n]{0,60})(?:0x10[0-2]|25[6-8])\b")
OWN_PLACE = {"__file__", "__path__", "__spec__", "files"}


class PythonCode:
    """A distribution's Python sources, read only when a library or a symbol is not found."""

    def __init__(self, site: Site, artifact: Artifact) -> None:
        self._site, self._artifact = site, artifact
        self._texts: dict[Member, bytes] = {}
        self._mentions: dict[str, bool] = {}
        self._calls: dict[Member, list[LoadingCall]] = {}

    def text(self, member: Member) -> bytes:
        if member not in self._texts:
            self._texts[member] = member.read_or_empty()
        return self._texts[member]

    @cached_property
    def _sources(self) -> list[Member]:
        """Those nearest the top first: that is where packages do their loading."""
        found = (m for m in self._artifact.members.values() if may_run_on_import(m.name))
        return sorted(found, key=lambda m: (m.name.count("/"), m.basename != "__init__.py"))

    @cached_property
    def _loaders(self) -> list[Member]:
        if self._artifact is self._site.artifact:
            return [m for m in self._sources if m.contents and m.contents.may_load_libraries]
        return [m for m in self._sources if any(word in self.text(m) for word in LOADING_WORDS)]

    def calls(
        self, effect: Effect, naming: str = "", before: str = ""
    ) -> Iterator[tuple[Member, LoadingCall]]:
        """The calls with one effect. Parsing is slow, so only files with the words are parsed.

        With `before`, an extension module's name, calls that come too late for it are left out.
        """
        for member in self._loaders:
            text = self.text(member)
            if naming and naming.encode(errors="replace") not in text.lower():
                continue
            if member not in self._calls:
                if not loading_calls.may_have(effect, text):
                    continue
                self._calls[member] = loading_calls.loading_calls(text)
            for call in self._calls[member]:
                if call.effect is effect and (not before or self._is_in_time(member, call, before)):
                    yield member, call

    def _is_in_time(self, source: Member, call: LoadingCall, module: str) -> bool:
        if module in call.after:
            return False
        if source.basename == "__init__.py" or source.name.endswith(".pth"):
            return True
        # Another module runs only if it is imported, or is itself the way to the extension.
        own_name = re.escape(source.basename.removesuffix(".py"))
        return module.encode() in self.text(source) or self.mentions(rf"\b{own_name}\b")

    @cached_property
    def loads_globally(self) -> bool:
        return any(GLOBAL_MODE.search(self.text(member)) for member in self._loaders)

    def mentions(self, pattern: str) -> bool:
        if pattern not in self._mentions:
            search = re.compile(pattern.encode(errors="replace")).search
            self._mentions[pattern] = any(search(self.text(member)) for member in self._sources)
        return self._mentions[pattern]

    def wrapper_of(self, program: Member) -> Member | None:
        """A script, or Python, that names a program and a library path for the environment."""
        name = re.escape(program.basename.removesuffix(".exe")).encode(errors="replace")
        named = re.compile(rb"""['"/]%s(?:\.exe)?['"\s]""" % name)
        namesakes = (file.member for file in self._site.named(program.basename))
        scripts = [x for x in namesakes if x in self._site.own and not x.binaries]
        setting = (x for x in (*scripts, *self._scripts) if b"LIBRARY_PATH" in self.text(x))
        return next((member for member in setting if named.search(self.text(member))), None)

    @cached_property
    def _scripts(self) -> list[Member]:
        found = [member for name, member in self._artifact.members.items() if name.endswith(".sh")]
        return [x for x in (*found, *self._loaders) if b"LIBRARY_PATH" in self.text(x)]

    def names(self, member: Member) -> bool:
        """Whether any string names a file, with or without its suffixes."""
        return self.mentions(rf"""['"/]{re.escape(member.basename.partition(".")[0])}\W""")

    def imports(self, module: str) -> bool:
        """Whether any import statement names a module of this name."""
        name = re.escape(module)
        statement = rf"(?m)^[ \t]*(?:from|import)\b[^\n#]{{0,200}}\b{name}\b"
        return self.mentions(rf"{statement}|import_module\([^\n)]{{0,200}}\b{name}\b")

    def opens(self, file: File, *, by_name: bool = False, before: str = "") -> Member | None:
        """The source that opens a library by its path. `by_name` leaves out mere listings."""
        name, short = file.name.lower(), stem(file.name)
        spellings = {name, short, f"lib{short}", name.partition(".")[0]}
        # The start of a name may be completed with a version or a backend.
        family = without_variant(short).rstrip("0123456789")
        first_word = re.split(r"[^a-z]", short)[0] if by_name else ""
        foreign = tuple(suffix for suffix in (".dll", ".dylib", ".so") if suffix not in name)
        vague = None
        for member, call in self.calls(Effect.LOAD, first_word, before):
            leaves = {SEPARATORS.split(text)[-1] for text in call.strings} - {""}
            # A name for another system says nothing of this one's file.
            leaves = {leaf for leaf in leaves if not leaf.endswith(foreign)}
            if any(leaf.rstrip(".") in spellings or stem(leaf) == short for leaf in leaves):
                return member
            if family and family in {without_variant(stem(leaf)) for leaf in leaves}:
                return member
            patterns = [SEPARATORS.split(x)[-1] for x in call.strings if "*" in x] or ["*"]
            if call.lists and not by_name and any(fnmatchcase(name, p) for p in patterns):
                return member
            vague = vague or (member if call.opaque and not by_name else None)
        quoted = rf"""(?i)['"/](?:lib)?{re.escape(short)}['".]"""
        return vague if vague and self.mentions(quoted) else None

    def adds_directory(self, file: File, effect: Effect, *, before: str = "") -> Member | None:
        """The source that puts a library's directory on a search path."""
        last = file.directory.rpartition("/")[2].lower()
        for member, call in self.calls(effect, before=before):
            parts = {part for text in call.strings for part in SEPARATORS.split(text)}
            parts -= {"", ".", "..", ";", ":", "path"}
            named = any(last == part or (part[0] == "." and last.endswith(part)) for part in parts)
            above = (
                f"/{member.name}".lower().count(f"/{last}/") or file.directory == self._site.root
            )
            beside = above and not OWN_PLACE.isdisjoint(call.names) and len(parts) != 1
            named = named or last in map(str.lower, call.names - {"lib", "bin", "path"})
            if named or beside or call.opaque or call.lists:
                return member
        return None
