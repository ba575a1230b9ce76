name: sums
cases: cases.csv
target: {function: "app.py:answer"}
metrics: [exact]
gates:
  - {metric: exact, max_drop: 0.2, baseline: baseline.json}
