"""Faults in C, C++, CUDA and HIP sources that show on platforms they were not built for."""
