"""Hooks: the private parts of Dask, dask-cuda and UCXX that mgsolve relies on.

Each kind of process has a module that lists its hooks, with what is lost without each: ``worker``
and ``client`` here, and ``scheduler_plugins.hooks``. ``report`` tells the user of missing ones.
A name that mgsolve imports at the top of a module is not listed, because its loss is an error.
"""
