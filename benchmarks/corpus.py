"""Compare the findings on published wheels with those expected.

python -m benchmarks.corpus [--update] [PART-OF-A-NAME...]
"""

import sys
from collections import defaultdict

import builddoctor
from benchmarks import published


def main(arguments):
    words = [word for word in arguments if word != "--update"] or [""]
    pins = published.pins()
    paths = {pin: published.fetch(pin) for pin in pins if any(w in pin.filename for w in words)}
    report = builddoctor.check(paths.values(), smoke=False)
    found = defaultdict(set)
    for finding in report.findings:
        if finding.severity != "note":
            found[finding.artifact].add(f"{finding.severity[0].upper()}:{finding.rule}")
    for gap in report.unchecked:
        if gap.required:
            found[gap.artifact].add("incomplete")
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
