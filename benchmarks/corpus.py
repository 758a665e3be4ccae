"""Compare the findings on published wheels with those expected.

python -m benchmarks.corpus [--update] [PART-OF-A-NAME...]
"""

import itertools
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import builddoctor
from benchmarks import published


def outcomes(release):
    """Each release is checked by itself, as its maintainer would."""
    report = builddoctor.check(release, smoke=False, jobs=1)
    serious = (finding for finding in report.findings if finding.severity != "note")
    found = [(x.artifact, f"{x.severity[0].upper()}:{x.rule}") for x in serious]
    return found + [(gap.artifact, "incomplete") for gap in report.unchecked if gap.required]


def main(arguments):
    words = [word for word in arguments if word != "--update"] or [""]
    pins = published.pins()
    paths = {pin: published.fetch(pin) for pin in pins if any(w in pin.filename for w in words)}
    releases, found = defaultdict(list), defaultdict(set)
    for path in paths.values():
        releases[tuple(path.name.split("-")[:2])].append(path)
    with ProcessPoolExecutor() as pool:
        for path, outcome in itertools.chain.from_iterable(pool.map(outcomes, releases.values())):
            found[path].add(outcome)
    actual = {pin: tuple(sorted(found[str(path)])) for pin, path in paths.items()}
    differing = [pin for pin in actual if actual[pin] != pin.expected]
    for pin in differing:
        print(f"{pin.filename}: expected {pin.expected}, found {actual[pin]}")
    print(f"{len(actual) - len(differing)} of {len(actual)} wheels are as expected")
    if "--update" in arguments:
        published.save(pin._replace(expected=actual.get(pin, pin.expected)) for pin in pins)
    return bool(differing) and "--update" not in arguments


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
