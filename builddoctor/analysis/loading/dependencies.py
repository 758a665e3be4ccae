"""Which of a wheel's requirements, not supplied with `--with`, a way may lead to."""

import sys
from functools import cached_property

from packaging.utils import canonicalize_name

from builddoctor.artifacts import requirements
from builddoctor.artifacts.model import Artifact
from builddoctor.loaders.site import PREFIX, Site
from builddoctor.platforms import providers
from builddoctor.platforms.providers import Provider

# Directories that a build system writes into search paths, and that no package is called.
NOT_PACKAGES = {"lib", "lib32", "lib64", "libs", "bin", "build", "src", "install", "usr", "opt"}
# Where distributions put the libraries that they install as data.
DATA_DIRECTORIES = tuple(f"{PREFIX}/{name}" for name in ("lib", "lib64", "library/bin", "bin"))


class Dependencies:
    """The distributions that a wheel requires, and which of them have been supplied."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self.supplied = {
            name
            for companion in site.companions
            for name in requirements.distributions_in(companion)
        }

    def companion_named(self, distribution: str) -> Artifact | None:
        found = (
            c for c in self._site.companions if distribution in requirements.distributions_in(c)
        )
        return next(found, None)

    @cached_property
    def outstanding(self) -> frozenset[str]:
        return requirements.outstanding(self._site.artifact, self._site.companions)

    @cached_property
    def lenders(self) -> list[str]:
        """Those of which it is not known what libraries they hold."""
        known = {*providers.plain_modules().values(), *(x.name for x in providers.FRAMEWORKS)}
        return sorted(self.outstanding - known)

    def bringing(self, provider: Provider) -> list[str]:
        """The distributions that may yet bring a well-known provider's libraries."""
        if provider.is_framework:  # undeclared or not, it can come from nowhere else
            taken = provider.brought_by({*self.supplied, self._site.artifact.project})
            return [] if taken else [provider.name]
        return provider.brought_by(self.outstanding) or provider.brought_by(self._linked_frameworks)

    @cached_property
    def _linked_frameworks(self) -> list[str]:
        """The frameworks that the artifact links, and that nobody has supplied."""
        binaries = (binary for member in self._site.artifact.native for binary in member.binaries)
        absent = {x for binary in binaries for x in binary.needed_names if not self._site.named(x)}
        return [name for item in providers.frameworks_of(absent) for name in self.bringing(item)]

    def imported_as(self, module: str) -> list[str]:
        """Those that an import may run, and that may load libraries."""
        top = module.partition(".")[0]
        if top in sys.stdlib_module_names or top in providers.plain_modules():
            return []
        name = canonicalize_name(top)
        if name in self.lenders:
            return [name]
        if name in self.supplied:  # it may import its own requirements
            return [item for item in self.lenders if item not in self._site.artifact.declared]
        is_known = name in self._site.artifact.declared or top in providers.BY_DIRECTORY
        # An import name need not be like its distribution's.
        return [] if is_known and top not in self._namespaces else self.lenders

    @property
    def _namespaces(self) -> set[str]:
        return {top for top, item in providers.BY_DIRECTORY.items() if not item.is_framework}

    def owning(self, directory: str) -> list[str]:
        """Those that may install files into a directory that a search path names."""
        site, top = self._site, self._site.top_level(directory)
        if site.artifact.shares_prefix:
            return sorted(self.outstanding) if site.is_inside(directory) else []
        if directory.lower() in DATA_DIRECTORIES:
            return self.lenders
        if top is None or top.lower() in NOT_PACKAGES:
            return []
        name = canonicalize_name(top.removesuffix(".libs"))
        # One project's parts, such as PyQt5-Qt5, share its directory.
        if named := sorted(x for x in self.outstanding if f"{x}-".startswith(f"{name}-")):
            return named
        is_present = site.directory(f"{site.packages}/{top}") is not None
        if site.artifact.metadata is None:
            is_package = site.packages != site.root or top in providers.BY_DIRECTORY
            return [top] if is_package and not is_present and not top.endswith("libs") else []
        if is_present:  # only a namespace is shared with others
            return (
                []
                if site.find(f"{site.packages}/{top}/__init__.py") or "libs" in top
                else self.lenders
            )
        if top.endswith("libs"):  # a repair tool's, left out of the wheel
            return []
        provider = providers.BY_DIRECTORY.get(top)
        return self.bringing(provider) if provider else self.lenders
