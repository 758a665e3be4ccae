"""C, C++, CUDA and HIP sources: from bytes to facts, without a compiler."""
