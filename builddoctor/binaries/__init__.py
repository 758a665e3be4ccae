"""Bytes to facts, for ELF, Mach-O, PE and the GPU code inside them."""
