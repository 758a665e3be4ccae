"""What a library's users need from it, beside what its headers mark and it exports."""
