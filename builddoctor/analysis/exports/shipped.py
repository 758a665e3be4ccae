"""Which of a wheel's headers its libraries may have been built from, going by their paths."""

from collections.abc import Sequence

from builddoctor.analysis.headers.tree import SourceTree, below_include, project_of
from builddoctor.cxx import filenames
from builddoctor.platforms.targets import GPU_WORDS, Target

# From here on, following the includes costs less than it saves.
MANY_HEADERS = 5000


def built_headers(tree: SourceTree, paths: list[str], platforms: Sequence[Target]) -> list[str]:
    """Without those that are generated, or for tests, another back end or an absent library."""
    written = [path for path in paths if not tree.sources[path].is_generated]
    has_gpu = any(word in tree.library_names for word in GPU_WORDS)
    return [
        path
        for path in (written if len(written) < MANY_HEADERS else _seeing_a_macro(tree, written))
        if filenames.is_header(path)
        if project_of(path) in tree.own_projects
        if _is_built(below_include(path), platforms, has_gpu=has_gpu)
    ]


def _seeing_a_macro(tree: SourceTree, paths: list[str]) -> list[str]:
    """In a vast tree, such as Boost's, most headers belong to no library at all."""
    macros = (macro for macro in tree.export_macros.values() if not macro.is_helper)
    homes = {arm.path for macro in macros for arm in macro.definitions}
    return sorted(set(tree.includers.nearest_first(homes)).intersection(paths))


def _is_built(path: str, platforms: Sequence[Target], *, has_gpu: bool) -> bool:
    words = filenames.words_of(path)
    if filenames.is_gpu_source(path) or not words.isdisjoint(GPU_WORDS):
        return has_gpu
    is_for_platform = not platforms or any(target.may_compile(path) for target in platforms)
    return is_for_platform and words.isdisjoint(filenames.AUXILIARY)
