"""What each speed tuning is worth: the time of a copy that lacks it, over the time with it."""

import compileall
import shutil
import statistics
import tempfile
from pathlib import Path

import builddoctor
from benchmarks.published import fetch_matching
from benchmarks.timing import CHECK, once

# For each, the text that turns it on and the text that turns it off.
TUNINGS = {
    "Early worker": ("spawning.start_early()", "pass"),
    "Rarer collections": ("gc.set_threshold(", "int("),
    "No last collection": ("gc.freeze()", "pass"),
    "malloc keeps memory": ("env=KEEP_FREED_MEMORY | os.environ", "env=os.environ"),
    "Header rules during the scan": ("wait(sources_only=True)", "wait()"),
}
WHEELS = {
    r"torch-2\.13\.0\+cpu": 11,
    r"torch-2\.14\.1.*win_amd64": 11,
    r"torch-2\.14\.1.*macosx": 11,
    r"markupsafe.*manylinux": 31,
    r"cffi.*win_amd64": 21,
    r"cffi.*macosx": 21,
}


def copy_without(directory, on, off):
    package = shutil.copytree(Path(builddoctor.__file__).parent, directory / "builddoctor")
    holding = [path for path in package.rglob("*.py") if on in path.read_text("utf-8")]
    assert holding, on
    for path in holding:
        path.write_text(path.read_text("utf-8").replace(on, off), "utf-8")
    compileall.compile_dir(package, quiet=1, force=True)
    return ["env", "PYTHONSAFEPATH=1", f"PYTHONPATH={directory}", *CHECK]


def main(scratch):
    edits = [("", ""), *TUNINGS.values()]
    commands = [copy_without(scratch / str(n), *edit) for n, edit in enumerate(edits)]
    print("| Wheel |", " | ".join(TUNINGS), "|")
    for pattern, rounds in WHEELS.items():
        path = fetch_matching(pattern)
        once([*CHECK, path])  # fills the page cache
        runs = [[once([*command, path]).seconds for command in commands] for _ in range(rounds)]
        ratios = zip(*([seconds / run[0] for seconds in run[1:]] for run in runs), strict=True)
        cells = (f"{statistics.median(column):.2f}" for column in ratios)
        print(f"| {path.name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
