"""Enough of C and C++ to outline one file without its includes."""
