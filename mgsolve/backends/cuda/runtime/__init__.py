"""The driver, streams, handles, memory, and the compiling and launching of kernels."""
