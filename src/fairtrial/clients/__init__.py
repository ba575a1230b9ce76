"""Models, judges and embedders, with their retries and prices."""
