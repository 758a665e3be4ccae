"""Which of a wheel's headers its libraries may have been built from, going by their paths."""

from collections import defaultdict
from collections.abc import Sequence

from builddoctor.analysis.headers.tree import SourceTree
from builddoctor.cxx import filenames
from builddoctor.platforms.file_patterns import is_named_like_binary
from builddoctor.platforms.targets import GPU_WORDS, Target


def built_headers(tree: SourceTree, platforms: Sequence[Target]) -> list[str]:
    """Without those that are generated, or for tests, another back end or an absent library."""
    names = (name.rpartition("/")[2].lower() for name in tree.artifact.members)
    libraries = " ".join(name for name in names if "." in name and is_named_like_binary(name))
    has_gpu = any(word in libraries for word in GPU_WORDS)
    by_project = defaultdict(list)
    for path, facts in tree.sources.items():
        if not facts.is_generated and filenames.is_header(path):
            by_project[project_of(path)].append(path)
    own = _own_projects(tree, by_project, libraries)
    return [
        path
        for project in own
        for path in by_project[project]
        if _is_built(_below_include(path), platforms, has_gpu=has_gpu)
    ]


def project_of(path: str) -> str:
    return _below_include(path).partition("/")[0]


def _below_include(path: str) -> str:
    _, include, rest = f"/{path}".partition("/include/")
    return rest if include else path


def _own_projects(tree: SourceTree, headers: dict[str, list[str]], libraries: str) -> list[str]:
    """The directories that are named like a library, and those that include theirs; or all."""
    named = {
        project
        for project, paths in headers.items()
        if any(part in libraries for part in _below_include(paths[0]).lower().split("/")[:-1][:2])
        or project.lower().partition(".")[0] in libraries
    }
    includes = tuple(f"{opening}{project}/" for project in named for opening in '<"')
    return [
        project
        for project, paths in headers.items()
        if not named
        or project in named
        or any(each in tree.sources[path].includes for path in paths for each in includes)
    ]


def _is_built(path: str, platforms: Sequence[Target], *, has_gpu: bool) -> bool:
    words = filenames.words_of(path)
    if filenames.is_gpu_source(path) or not words.isdisjoint(GPU_WORDS):
        return has_gpu
    is_for_platform = not platforms or any(target.may_compile(path) for target in platforms)
    return is_for_platform and words.isdisjoint(filenames.AUXILIARY)
