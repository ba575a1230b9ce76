"""What was run: one SQLite file of runs, cases, traces and scores."""
