"""Download those of a wheel's dependencies that provide its native libraries."""

import sys
from collections import deque
from collections.abc import Callable, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builddoctor.artifacts import requirements
from builddoctor.artifacts.download.index import Index
from builddoctor.artifacts.download.resolver import (
    Pin,
    Resolver,
    find_uv,
    requirements_of,
    target_options,
)
from builddoctor.artifacts.model import Artifact
from builddoctor.model.errors import CannotCheckError
from builddoctor.model.unchecked import Omission, Omitted
from builddoctor.platforms import interpreter, providers
from builddoctor.platforms.providers import Origin
from builddoctor.platforms.systems import is_foreign, system_of

Opener = Callable[[str], Artifact]
MOST_DOWNLOADS = 100
FRAMEWORK_NAMES = [framework.name for framework in providers.FRAMEWORKS]


class Downloader:
    """Follows a wheel's requirements until each library that it needs has a provider."""

    def __init__(
        self,
        artifact: Artifact,
        open_companion: Opener,
        progress: Callable[[str], None],
        lowest: bool,
    ) -> None:
        self._artifact, self._open, self._progress = artifact, open_companion, progress
        self._index = Index(artifact.tags, lowest=lowest)
        self._wanted, self._lowest = _wanted_libraries(artifact), lowest
        self.omissions: list[Omission] = []

    def fetch_all(self, given: Sequence[Artifact]) -> list[Artifact]:
        """The wheels that were downloaded. Each failure joins `omissions`."""
        have = {name: other for other in given for name in requirements.distributions_in(other)}
        for other in given:
            self._take_libraries(other)
        if self._wanted and (pins := self._resolved(given)) is not None:
            return self._fetch_pins([pin for pin in pins if pin.name not in have])
        fetched: list[Artifact] = []
        seen = {self._artifact.project}
        queue = deque((item, True) for item in self._requirements(self._artifact, set()))
        while queue and self._wanted and len(fetched) < MOST_DOWNLOADS:
            requirement, is_direct = queue.popleft()
            name = canonicalize_name(requirement.name)
            if name in seen or not (name in have or self._may_provide(name, is_direct)):
                continue
            seen.add(name)
            if name not in have and (companion := self._download(requirement)):
                have[name] = companion
                fetched.append(companion)
                self._take_libraries(companion)
            if name in have:
                queue += (
                    (item, False) for item in self._requirements(have[name], requirement.extras)
                )
        if queue and self._wanted:
            reason = f"the search stopped at the limit of {MOST_DOWNLOADS} downloads"
            self.omissions.append(Omission(Omitted.DOWNLOAD, "", reason, "further requirements"))
        return fetched

    def _resolved(self, given: Sequence[Artifact]) -> list[Pin] | None:
        """All that an installer would bring. None without uv, or where it finds no solution."""
        tags, wheels = self._artifact.tags, [self._artifact, *given]
        if not (find_uv() and (target := target_options(tags))):
            return None
        self._progress(f"Resolving the requirements of {self._artifact.path.name}")
        try:
            return Resolver(sys.executable, target).resolve(
                requirements_of(wheels), lowest=self._lowest
            )
        except CannotCheckError:  # one requirement with no wheel need not keep us from the rest
            return None

    def _fetch_pins(self, pins: list[Pin]) -> list[Artifact]:
        """The likeliest providers first, and then every other native wheel until none is missed."""
        fetched: list[Artifact] = []
        pending = [pin for pin in pins if pin.is_native and pin.name != self._artifact.project]
        while pending and self._wanted:
            pin = min(pending, key=lambda each: not self._may_provide(each.name, False))
            pending.remove(pin)
            if companion := self._download(Requirement(pin.requirement)):
                fetched.append(companion)
                self._take_libraries(companion)
        return fetched

    def _requirements(self, artifact: Artifact, extras: set[str]) -> list[Requirement]:
        """Its requirements, merged by distribution, the likeliest providers first."""
        merged: dict[str, Requirement] = {}
        for item in requirements.applicable(artifact, self._artifact.tags, extras):
            joint = merged.setdefault(canonicalize_name(item.name), Requirement(str(item)))
            joint.specifier &= item.specifier
            joint.extras |= item.extras
        return [
            merged[name] for name in sorted(merged, key=lambda n: not self._may_provide(n, False))
        ]

    def _may_provide(self, distribution: str, is_direct: bool) -> bool:
        for library in self._wanted:
            provider = providers.provider_of(library)
            is_namesake = providers.resembles(library, distribution)
            if provider and provider.brought_by([distribution]):
                brings_all = distribution in (*FRAMEWORK_NAMES, *provider.metapackages)
                if brings_all or is_namesake or not provider.split_by_library:
                    return True
            elif is_namesake and not (provider and provider.is_framework):
                return True
            is_plain = distribution in (*providers.plain_modules().values(), *FRAMEWORK_NAMES)
            if is_direct and provider is None and not is_plain:
                return True
        return False

    def _download(self, requirement: Requirement) -> Artifact | None:
        self._progress(f"Downloading {requirement.name}")
        try:
            companion = self._open(str(self._index.fetch(requirement)))
            if not companion.members:
                raise CannotCheckError(f"{companion.path} is damaged; delete it and try again")
        except (CannotCheckError, OSError) as error:
            what = f"against {requirement.name}{requirement.specifier}"
            reason = f"the download failed: {error}"
            self.omissions.append(Omission(Omitted.DOWNLOAD, requirement.name, reason, what))
            return None
        return companion

    def _take_libraries(self, companion: Artifact) -> None:
        self._wanted -= {member.basename.lower() for member in companion.members.values()}
        for framework in providers.FRAMEWORKS:
            if companion.project == framework.name:
                self._wanted = {
                    x for x in self._wanted if providers.provider_of(x) is not framework
                }


def _wanted_libraries(artifact: Artifact) -> set[str]:
    """Those that its binaries need, and that come with neither it, the system nor Python."""
    wanted = set()
    for binary in (item for member in artifact.native for item in member.binaries):
        if is_foreign(binary, artifact.tags):
            continue
        system = system_of(binary, artifact.tags)
        for name in (need.name for need in binary.needs if not system.supplies(need.name)):
            provider = providers.provider_of(name)
            is_pythons = interpreter.PYTHON_DLL.fullmatch(
                name.lower()
            ) or interpreter.LIBPYTHON.search(name)
            if not is_pythons and (
                provider is None
                or provider.origin in (Origin.WHEEL, Origin.TOOLKIT, Origin.PACKAGE)
            ):
                wanted.add(name.rpartition("/")[2].lower())
        flat = [x for group in binary.imports if group.library is None for x in group.names.all]
        for framework in providers.FRAMEWORKS:
            if artifact.project != framework.name and any(map(framework.owns, flat)):
                wanted.add(f"lib{framework.name}")
    return wanted - {member.basename.lower() for member in artifact.native}
