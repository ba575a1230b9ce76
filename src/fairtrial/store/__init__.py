"""The store: one SQLite file of runs, cases, traces and scores. All SQL is in this package."""
