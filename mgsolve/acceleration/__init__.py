"""``accelerate``: code that is written for Dask or NumPy runs on mgsolve."""
