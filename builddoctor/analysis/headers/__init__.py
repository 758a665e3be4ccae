"""An artifact's C and C++ sources as a whole, and compiling them."""
