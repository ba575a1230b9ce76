"""Play and score on Dask workers. Only `pool` and what it imports need the `dask` extra."""
