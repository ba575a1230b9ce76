"""The parts of the one path to a judge. Metrics use them through `fairtrial.metrics.ask`."""
