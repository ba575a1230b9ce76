"""Give each of a run's gates a verdict, at the run's end or as soon as the verdict is certain."""
