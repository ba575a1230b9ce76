"""Give each of a run's gates a verdict, at the run's end or as soon as the verdict is certain.

To add a kind of gate:

1. Give `core/gate.Gate` its keys, its `kind` and its text.
2. Write a function from a `GateCheck` to an `Outcome`, and list it in `evaluate.EVALUATORS`.
   `thresholds.evaluate_all_pass` is the shortest example.
3. If some suites cannot use the gate, refuse them in `runner/checks.py`.
4. If `--stop-early` should decide the gate, list a test in `early_stop.SEQUENTIAL_TESTS`.
"""
