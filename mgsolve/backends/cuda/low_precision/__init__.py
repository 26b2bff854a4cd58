"""Products and LU panels that give up some of single precision for speed."""
