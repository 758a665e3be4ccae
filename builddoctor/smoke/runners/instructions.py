"""Find the instruction that a process died of, from qemu's trace of its system calls."""

import contextlib
import re
from pathlib import Path

CALL = re.compile(
    r'open(?:at)?\([^"\n]*"(?P<path>[^"\n]+)"[^\n]*?\) = (?P<opened>\d+)'
    r"|mmap\(\w+,(?P<size>\d+),[\w|]+,[\w|]+,(?P<mapped>\d+),(?P<offset>\w+)\) = (?P<start>0x\w+)"
    r"|SIGILL \{[^}]*si_addr ?= ?(?P<address>0x\w+)"
)
LONGEST_INSTRUCTION = 15


def faulting_instruction(trace: Path, arch: str) -> tuple[str, str]:
    """Its file and its text. Either is empty if it cannot be told."""
    opened: dict[str, str] = {}
    mappings: list[tuple[range, str, int]] = []
    found = "", 0
    for call in CALL.finditer(trace.read_text(errors="replace")):
        if call["opened"]:
            opened[call["opened"]] = call["path"]
        elif call["start"]:
            start = int(call["start"], 16)
            span = range(start, start + int(call["size"]))
            mappings.append((span, opened.get(call["mapped"], ""), int(call["offset"], 0) - start))
        else:
            # A library may try instructions under a handler, so only the last signal counts.
            address = int(call["address"], 16)
            holders = (
                (file, address + shift)
                for span, file, shift in reversed(mappings)
                if address in span
            )
            found = next(holders, ("", 0))
    return found[0], _disassembled(*found, arch)


def _disassembled(path: str, offset: int, arch: str) -> str:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        file.seek(offset)
        code = file.read(LONGEST_INSTRUCTION)
        with contextlib.suppress(ImportError):
            import capstone

            modes = {"x86_64": (capstone.CS_ARCH_X86, capstone.CS_MODE_64)}
            decoder = capstone.Cs(*modes.get(arch, (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)))
            for _, _, mnemonic, operands in decoder.disasm_lite(code, 0, 1):
                return f"{mnemonic} {operands}".strip()
        return code[:4].hex(" ")
    return ""
