"""Export macros, and what a file declares and uses across a library's boundary."""
