"""Our own kernels for stacks of small matrices, each a whole routine in one launch."""
