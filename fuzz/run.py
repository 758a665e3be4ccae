"""Fuzz each target with atheris: python -m fuzz.run [SECONDS] [TARGET...]."""

import contextlib
import importlib
import re
import subprocess
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["builddoctor"]):
    from fuzz.targets import EXPECTED, TARGETS, seeds

    # What is imported lazily would give the fuzzer no coverage.
    for module in ("elf.elf_parser", "macho.macho_parser", "pe"):
        importlib.import_module(f"builddoctor.binaries.{module}")
    for module in ("cmake", "compile_commands"):
        importlib.import_module(f"builddoctor.analysis.build.{module}")

from fixtures.toolchain import Toolchain

HOME = Path("build", "fuzz").absolute()
LIMITS = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=100000"]


def fuzz_one(name, seconds):
    def attempt(data):
        with contextlib.suppress(*EXPECTED):
            TARGETS[name](data)

    options = [f"-max_total_time={seconds}", f"-artifact_prefix={HOME}/{name}-", *LIMITS]
    atheris.Setup([sys.argv[0], str(HOME / name), "-print_final_stats=1", *options], attempt)
    atheris.Fuzz()


def main(seconds="60", *names):
    failed = False
    for name, inputs in seeds(Toolchain(HOME / "built")).items():
        if names and name not in names:
            continue
        (HOME / name).mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(inputs):
            (HOME / name / f"seed-{number}").write_bytes(data)
        # libFuzzer ends its process, so each target gets one of its own.
        command = [sys.executable, "-m", "fuzz.run", "--one", name, seconds]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        runs = re.findall(r"number_of_executed_units: (\d+)", done.stderr)
        outcome = "FAILED" if done.returncode else "no fault"
        print(f"{name}: {int(runs[0]) if runs else 0:,} runs, {outcome}", flush=True)
        if done.returncode:
            failed = True
            print(done.stdout[-2500:], done.stderr[-1000:], sep="\n")
    return failed


if __name__ == "__main__":
    sys.exit(fuzz_one(*sys.argv[2:]) if sys.argv[1:2] == ["--one"] else main(*sys.argv[1:]))
