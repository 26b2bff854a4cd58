"""Where a factor's data lies in a Dask graph, and the gate by which its results leave."""
