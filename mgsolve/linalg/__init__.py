"""NumPy's and SciPy's functions, as thin layers over the factors.

All take Dask, NumPy or CuPy arrays or nested lists of shape ``(..., m, n)``, and return lazy Dask
arrays. With ``errors="raise"``, computing a failed matrix's result raises LinAlgError; with
``errors="nan"`` that result is NaN.
"""
