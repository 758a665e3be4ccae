"""A finding's identity from one release to the next, for baselines and SARIF alerts."""

import functools
import hashlib
import json
from pathlib import Path

from builddoctor.platforms.file_patterns import without_versions


def fingerprint(rule: str, project: str, key: str) -> str:
    identity = "\0".join((rule, project, without_versions(key)))
    return hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:32]


def released_key(identifier: str, *values: object) -> str:
    """The key for a kind of cause: its identifier, or the phrase that the first release hashed.

    Stored fingerprints depend on the phrases in released_keys.json, so they are never edited.
    """
    return _released().get(identifier, identifier).format(*values)


@functools.cache
def _released() -> dict[str, str]:
    return dict(json.loads(Path(__file__).with_name("released_keys.json").read_bytes()))
