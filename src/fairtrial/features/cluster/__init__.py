"""Play and score on Dask workers. `connect` and `folder` load without the `dask` extra."""
