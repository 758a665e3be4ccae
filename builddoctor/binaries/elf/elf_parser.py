"""ELF files to facts."""

from collections import defaultdict
from collections.abc import Iterator

from builddoctor.binaries.elf import processor_needs, symbol_tables
from builddoctor.binaries.elf.fast_math import has_fast_math
from builddoctor.binaries.elf.image import SHT_NOBITS, ElfImage
from builddoctor.binaries.facts import Binary, Format, Need, python_modules
from builddoctor.binaries.gpu.formats import code_in
from builddoctor.binaries.numpy_abi import old_numpy_use
from builddoctor.binaries.reader import BoundedReader, decode_name
from builddoctor.model.errors import DamagedError

DT_NEEDED, DT_SONAME, DT_RPATH, DT_DEBUG, DT_RUNPATH = 1, 14, 15, 21, 29
DT_FLAGS_1, DF_1_NODEFLIB, DF_1_PIE = 0x6FFFFFFB, 0x800, 0x8000000
DF_1_NOOPEN = 0x40
PF_X = 1
# NVIDIA, Intel and AMD GPUs, and BPF.
DEVICE_MACHINES = {190, 205, 224, 247}
ARCHS = {
    ("EM_X86_64", 64): "x86_64",
    ("EM_386", 32): "i686",
    ("EM_AARCH64", 64): "aarch64",
    ("EM_ARM", 32): "armv7l",
    ("EM_PPC64", 64): "ppc64",
    ("EM_S390", 64): "s390x",
    ("EM_RISCV", 64): "riscv64",
    ("EM_LOONGARCH", 64): "loongarch64",
}


def parse(file: BoundedReader) -> tuple[Binary, ...]:
    image = ElfImage(file)
    if not _is_host_code(image):
        return ()
    for segment in image.segments:
        if segment.size:
            file.require(segment.offset, segment.size, "a loadable segment")
    if not image.segments:
        raise DamagedError("it has no loadable segment")

    strings = symbol_tables.dynamic_strings(image)
    needs = symbol_tables.versions_needed(image, strings)
    defined = symbol_tables.versions_defined(image, strings)
    symbols = symbol_tables.dynamic_symbols(image, strings, needs, defined)
    versions = defaultdict(list)
    for need in needs.values():
        if not need.weak:
            versions[need.library].append(need.version)

    def search_path(tag: int) -> tuple[str, ...] | None:
        if tag not in image.dynamic:
            return None
        text = strings[image.dynamic[tag]]
        return tuple(text.split(":")) if text else ()

    interpreter = _interpreter(image)
    executable = _is_executable(image, interpreter)
    isa_needed, isa_assumed = processor_needs.isa_levels(image)
    binary = Binary(
        format=Format.ELF,
        arch=_arch(image),
        bits=image.bits,
        executable=executable,
        own_name=strings[image.dynamic[DT_SONAME]] if DT_SONAME in image.dynamic else None,
        needs=tuple(Need(strings[at]) for tag, at in image.dynamic_entries if tag == DT_NEEDED),
        rpath=search_path(DT_RPATH),
        runpath=search_path(DT_RUNPATH),
        imports=symbols.imports,
        exports=symbols.exports,
        python_modules=() if executable else python_modules(symbols.exports),
        gpu_units=code_in(image.contents),
        old_numpy=old_numpy_use(image.contents(".rodata"), symbols.imports),
        fast_math=has_fast_math(image),
        interpreter=interpreter,
        versions_needed={library: tuple(names) for library, names in versions.items()},
        versions_defined=tuple(defined.values()),
        versioned_exports=symbols.versioned_exports,
        non_default_exports=symbols.non_default_exports,
        segments=image.segments,
        executable_stack=_wants_executable_stack(image),
        no_dlopen=bool(image.dynamic.get(DT_FLAGS_1, 0) & DF_1_NOOPEN),
        static_tls_bytes=0 if executable else processor_needs.static_tls_bytes(image),
        isa_needed=isa_needed,
        isa_assumed=isa_assumed,
        no_default_libraries=bool(image.dynamic.get(DT_FLAGS_1, 0) & DF_1_NODEFLIB),
    )
    return (binary,)


def all_definitions(file: BoundedReader, arch: str) -> Iterator[str]:
    return symbol_tables.all_definitions(ElfImage(file))


def _is_host_code(image: ElfImage) -> bool:
    (machine,) = image.file.unpack(image.order + "H", 18, "the ELF header")
    if image.header.e_type not in ("ET_EXEC", "ET_DYN") or machine in DEVICE_MACHINES:
        return False
    # Separate debug information keeps the headers of its binary, but not the contents.
    text = image.section(".text")
    return text is None or text.type != SHT_NOBITS


def _arch(image: ElfImage) -> str:
    machine = image.header.e_machine
    arch = ARCHS.get((machine, image.bits), f"{machine} ({image.bits}-bit)".removeprefix("EM_"))
    return "ppc64le" if arch == "ppc64" and image.order == "<" else arch


def _interpreter(image: ElfImage) -> str | None:
    header = image.program_header("PT_INTERP")
    if header is None:
        return None
    return decode_name(image.file.peek(header.p_offset, 4096).partition(b"\0")[0])


def _is_executable(image: ElfImage, interpreter: str | None) -> bool:
    if image.header.e_type == "ET_EXEC" or image.dynamic.get(DT_FLAGS_1, 0) & DF_1_PIE:
        return True
    # Old linkers do not flag a PIE, and some libraries, such as Qt's, can also be run.
    return interpreter is not None and DT_DEBUG in image.dynamic


def _wants_executable_stack(image: ElfImage) -> bool:
    header = image.program_header("PT_GNU_STACK")
    if header is None:  # on x86 that is the default
        return image.header.e_machine in ("EM_X86_64", "EM_386")
    return bool(header.p_flags & PF_X)
