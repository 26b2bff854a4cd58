"""The factor classes, and the two ways in which their data lies in a Dask graph."""
