"""The targets of a CMake project, found without configuring it.

Options are unknown, so every branch of an `if` is taken and a variable gathers all its values.
"""

import fnmatch
import itertools
import posixpath
import re
from collections.abc import Iterator

from builddoctor.analysis.build.cmake_syntax import Command, commands
from builddoctor.analysis.build.targets import EXPORT_HEADER, VISIBILITY_PRESETS, Build, BuildTarget
from builddoctor.analysis.headers.tree import SourceTree
from builddoctor.model import limits
from builddoctor.model.lazy_regex import lazy

VARIABLE = lazy(r"\$\{([^${}]*+)\}")
OBJECTS = lazy(r"\$<TARGET_OBJECTS:([^<>]++)>")
LIBRARY_KINDS = frozenset({"SHARED", "MODULE", "STATIC", "OBJECT"})
NOT_BUILT = frozenset({"INTERFACE", "IMPORTED"})
# The commands that make a target, with its kind where that is no argument.
MAKERS = dict.fromkeys(("add_library", "cuda_add_library", "hip_add_library", "qt_add_library"), "")
MAKERS |= dict.fromkeys(("add_executable", "cuda_add_executable", "hip_add_executable"), "PROGRAM")
MAKERS |= dict.fromkeys(("pybind11_add_module", "nanobind_add_module"), "MODULE")
MAKERS |= dict.fromkeys(("python_add_library", "python3_add_library"), "MODULE")
DIRECTORY_FLAGS = ("add_compile_options", "add_definitions", "add_compile_definitions")
FLAGS = ("CMAKE_CXX_FLAGS", "CMAKE_C_FLAGS", "COMPILE_OPTIONS")
INHERITED_PROPERTIES = (*VISIBILITY_PRESETS, "WINDOWS_EXPORT_ALL_SYMBOLS")
# How the other commands start that say anything of targets.
FOLLOWED: tuple[str, ...] = (
    "set",
    "list",
    "string",
    "file",
    "project",
    "include",
    "install",
    "foreach",
    "target_",
)
FOLLOWED += ("add_subdirectory", "aux_source_directory", EXPORT_HEADER)
UNKNOWN = "?"
# Among the variables: the names of those that were set with PARENT_SCOPE.
HANDED_UP = " "
Variables = dict[str, list[str]]


def read_cmake(tree: SourceTree) -> Build:
    project = _Interpreter(tree)
    files = [path for path in tree.artifact.members if f"/{path}".endswith("/CMakeLists.txt")]
    for path in sorted(files, key=lambda path: path.count("/")):
        top = [f"/{posixpath.dirname(path)}"]
        project.directory(top[0], {"CMAKE_SOURCE_DIR": top, "PROJECT_SOURCE_DIR": top})
    return project.finished()


class _Interpreter:
    def __init__(self, tree: SourceTree) -> None:
        self._tree, self._build = tree, Build()
        self._read: set[str] = set()
        self._functions: dict[str, Command] = {}
        self._aliases: dict[str, str] = {}
        # The functions being run, and the conditions around the present command.
        self._running: list[str] = []
        self._conditions: list[str] = []
        self._steps = 0
        self._variables_of: dict[BuildTarget, Variables] = {}
        self._directory: Variables = {}

    def finished(self) -> Build:
        for target, variables in self._variables_of.items():
            target.links = {self._aliases.get(name, name) for name in target.links}
            target.settings += [flag for name in FLAGS for flag in variables.get(name, ())]
        return self._build

    def directory(self, path: str, outer: Variables) -> None:
        before = self._directory
        self._directory = outer | {"CMAKE_CURRENT_SOURCE_DIR": [path], HANDED_UP: []}
        self._file(posixpath.join(path, "CMakeLists.txt"), self._directory)
        outer |= {name: self._directory[name] for name in self._directory[HANDED_UP]}
        self._directory = before

    def _file(self, path: str, variables: Variables) -> None:
        name = posixpath.normpath(path).lstrip("/")
        if name in self._tree.artifact.members and name not in self._read:
            self._read.add(name)
            outer = variables.get("CMAKE_CURRENT_LIST_DIR", [])
            variables["CMAKE_CURRENT_LIST_DIR"] = [f"/{posixpath.dirname(name)}"]
            self._block(name, commands(self._tree.text(name)), variables)
            variables["CMAKE_CURRENT_LIST_DIR"] = outer

    def _block(self, name: str, body: list[Command], variables: Variables) -> None:
        self._running.append(name)
        limits.require_within(len(self._running), limits.BUILD_NESTING, "nested CMake blocks")
        for command in body:
            self._run(command, variables)
        self._running.pop()

    def _expand(self, word: str, variables: Variables) -> Iterator[str]:
        pending = [word]
        while pending:
            word = pending.pop()
            self._steps += 1 + len(word) // 1000
            limits.require_within(self._steps, limits.BUILD_STEPS, "words in the CMake files")
            if match := VARIABLE.search(word):
                values = variables.get(match[1], [f"{UNKNOWN}{match[1]}"]) or [""]
                is_text = " " in word  # flags or a message, in which a list stays one word
                for value in [" ".join(values)] if is_text else reversed(values):
                    pending.append(word[: match.start()] + value + word[match.end() :])
            else:
                yield from filter(None, word.split(";"))

    def _run(self, command: Command, variables: Variables) -> None:
        name = command.name
        if name == "if":
            self._conditions.append(" ".join(command.arguments))
            self._block(name, command.body, variables)
            self._conditions.pop()
        elif name in ("function", "macro") and command.arguments:
            self._functions[command.arguments[0].lower()] = command
        elif name in self._functions and name not in self._running:
            self._call(self._functions[name], command, variables)
        elif name in MAKERS or name in DIRECTORY_FLAGS or name.startswith(FOLLOWED):
            words = [x for word in command.arguments for x in self._expand(word, variables)]
            if words:
                self._follow(command, words, variables)

    def _call(self, function: Command, call: Command, variables: Variables) -> None:
        given = [list(self._expand(word, variables)) for word in call.arguments]
        names = function.arguments[1:]
        inner = variables if function.name == "macro" else variables | {HANDED_UP: []}
        inner |= dict(zip(names, given, strict=False))
        inner["ARGV"] = list(itertools.chain(*given))
        inner["ARGN"] = list(itertools.chain(*given[len(names) :]))
        self._block(call.name, function.body, inner)
        if inner is not variables:
            variables |= {name: inner[name] for name in inner[HANDED_UP]}

    def _follow(self, command: Command, words: list[str], variables: Variables) -> None:
        name, (first, *rest) = command.name, words
        here = variables["CMAKE_CURRENT_SOURCE_DIR"][0]
        if name in MAKERS:
            self._make(MAKERS[name], first, rest, variables)
        elif name.startswith(("target_", "set_", EXPORT_HEADER)):
            self._configure(name, words, here)
        elif name == "add_subdirectory":
            self.directory(posixpath.normpath(posixpath.join(here, first)), variables)
        elif name == "include":
            for path in self._paths([first, f"{UNKNOWN}/{first}.cmake"], here):
                self._file(path, variables)
        elif name == "install":
            self._install(words, here)
        elif name == "foreach":
            is_listed = rest[:2] == ["IN", "LISTS"]
            for item in [x for y in rest[2:] for x in variables.get(y, ())] if is_listed else rest:
                variables[first] = [item]
                self._block(name, command.body, variables)
        else:
            self._assign(name, words, variables)

    def _assign(self, name: str, words: list[str], variables: Variables) -> None:
        here = variables["CMAKE_CURRENT_SOURCE_DIR"][0]
        first, *rest = words
        is_added = bool(self._conditions)
        if name in DIRECTORY_FLAGS:
            first, rest, is_added = "COMPILE_OPTIONS", words, True
        elif name == "project":
            variables |= {"PROJECT_SOURCE_DIR": [here], f"{first}_SOURCE_DIR": [here]}
            first, rest, is_added = "PROJECT_NAME", [first], False
        elif name in ("list", "string") and first in ("APPEND", "PREPEND") and rest:
            first, rest, is_added = rest[0], rest[1:], True
        elif name == "list" and first == "REMOVE_ITEM" and rest and not self._conditions:
            first, rest = rest[0], [x for x in variables.get(rest[0], ()) if x not in rest[1:]]
        elif name == "file" and first.startswith("GLOB") and rest:
            first, rest = rest[0], self._glob(rest[1:], here, is_deep=first != "GLOB")
        elif name == "aux_source_directory" and rest:
            first, rest, is_added = rest[0], self._glob([f"{first}/*"], here, is_deep=False), True
        elif name != "set":
            return
        if "PARENT_SCOPE" in rest:
            variables[HANDED_UP] = [*variables[HANDED_UP], first]
        rest = list(itertools.takewhile(lambda word: word not in ("CACHE", "PARENT_SCOPE"), rest))
        # `set(FLAGS "${FLAGS} -x")` holds the old value already.
        text = " ".join(word for word in rest if " " in word)
        kept = [word for word in variables.get(first, ()) if is_added and word not in text]
        variables[first] = list(dict.fromkeys(kept + rest))

    def _glob(self, patterns: list[str], here: str, *, is_deep: bool) -> list[str]:
        found = []
        for pattern in patterns:
            full = posixpath.normpath(posixpath.join(here, pattern)).lstrip("/")
            matches = fnmatch.filter(self._tree.artifact.members, full)
            found += [f"/{x}" for x in matches if is_deep or x.count("/") == full.count("/")]
        return found

    def _paths(self, words: list[str], here: str) -> Iterator[str]:
        """The files that these words name. One below an unknown directory is sought by its end."""
        for word in words:
            word = word.rpartition(">:")[2].rstrip(">")
            path = posixpath.normpath(posixpath.join(here, word)).lstrip("/")
            if path in self._tree.artifact.members:
                yield path
            elif word.startswith(UNKNOWN) and "/" in word:
                namesakes = self._tree.graph.ending_in(word.partition("/")[2])
                yield from namesakes if len(namesakes) == 1 else ()

    def _make(self, kind: str, name: str, words: list[str], variables: Variables) -> None:
        if words[:1] == ["ALIAS"]:
            self._aliases[name] = words[-1]
            return
        if not NOT_BUILT.isdisjoint(words):
            return
        target = self._build.targets.setdefault(name, BuildTarget(name))
        target.kinds |= LIBRARY_KINDS.intersection(words) or {kind} - {""}
        target.depends_on_linking |= bool(re.search("SHARED|STATIC", " ".join(self._conditions)))
        for inherited in INHERITED_PROPERTIES:
            for value in variables.get(f"CMAKE_{inherited}", ()):
                target.settings += [inherited, value]
        self._variables_of[target] = self._directory
        self._configure("target_sources", [name, *words], variables["CMAKE_CURRENT_SOURCE_DIR"][0])

    def _configure(self, command: str, words: list[str], here: str) -> None:
        is_property = command in ("set_target_properties", "set_property")
        names = itertools.takewhile(lambda word: not word.startswith("PROPERT"), words)
        own = list(itertools.takewhile("INTERFACE".__ne__, words[1:]))
        for target in filter(
            None, map(self._build.targets.get, names if is_property else words[:1])
        ):
            if command == "target_link_libraries":
                target.links.update(words[1:])
            elif command == "target_sources":
                target.sources.update(self._paths(own, here))
                target.objects.update(OBJECTS.findall(" ".join(own)))
            elif is_property or command.startswith(("target_compile", EXPORT_HEADER)):
                target.settings += [command, *own]
            if "PUBLIC_HEADER" in own or "FILE_SET" in own:
                self._build.installed.update(self._paths(own, here))

    def _install(self, words: list[str], here: str) -> None:
        listed = list(itertools.takewhile("DESTINATION".__ne__, words[1:]))
        if words[0] == "DIRECTORY":
            listed = self._glob([f"{word}/*" for word in listed], here, is_deep=True)
        self._build.installed.update(self._paths(listed, here))
