"""Recorded kernel calls, and the Dask tasks and arrays that they become. All keys are made here."""
