"""`fairtrial run --base REF`: play a suite's targets as they are at a git revision."""
