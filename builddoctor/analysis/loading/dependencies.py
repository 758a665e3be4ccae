"""Which of a wheel's requirements, not supplied with `--with`, may hold a library."""

from collections.abc import Iterable
from functools import cached_property

from builddoctor.artifacts import requirements
from builddoctor.artifacts.model import Artifact
from builddoctor.loaders.site import Site
from builddoctor.platforms import providers
from builddoctor.platforms.providers import Provider

# Directories that a build system writes into search paths, and that no package is called.
NOT_PACKAGES = {"lib", "lib32", "lib64", "libs", "bin", "build", "src", "install", "usr", "opt"}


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

    def named_like(self, names: Iterable[str]) -> list[str]:
        wanted = list(names)
        return sorted(d for d in self.outstanding if any(providers.resembles(n, d) for n in wanted))

    def owning(self, directory: str) -> list[str]:
        """Those that may install files into a directory that a search path names."""
        top = self._site.top_level(directory)
        if top is None or top.lower() in NOT_PACKAGES:
            return []
        ours = self._own_tops
        present = self._site.directory(f"{self._site.packages}/{top}") is not None
        if not present and any(top.lstrip(".").startswith((f"{o}.", f"{o}_lib")) for o in ours):
            return []  # its own directory of bundled libraries, left out of the wheel
        if names := self.named_like([top]):
            return names
        if present or top.endswith(("libs", ".dylibs")):
            return []
        if self._site.artifact.metadata is None:
            is_package = self._site.packages != self._site.root
            return [top] if is_package or top in providers.BY_DIRECTORY else []
        if (provider := providers.BY_DIRECTORY.get(top)) and not provider.is_framework:
            return self.bringing(provider)
        # An import name need not be like its distribution's, but these are known not to be it.
        return sorted(self.outstanding - providers.KNOWN_LAYOUTS)

    @cached_property
    def _own_tops(self) -> set[str]:
        artifact = self._site.artifact
        tops = {self._site.top_level(self._site.own[member].path) for member in artifact.native}
        return {top for top in tops if top} | {artifact.project.replace("-", "_") or "\0"}
