"""How a binary of each format starts."""

ELF_MAGIC = b"\x7fELF"
PE_MAGIC = b"MZ"
THIN_MACHO_MAGICS = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")
FAT_MACHO_MAGICS = (b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf")
# A Java class starts like a fat file, with its version, 45 or more, for the slice count.
FIRST_JAVA_VERSION = 45


def has_binary_magic(head: bytes) -> bool:
    if head.startswith(FAT_MACHO_MAGICS):
        return int.from_bytes(head[4:8]) < FIRST_JAVA_VERSION
    return head.startswith((ELF_MAGIC, PE_MAGIC, *THIN_MACHO_MAGICS))
