"""Turn a run's stored scores into estimates and verdicts. No model or target is called here."""
