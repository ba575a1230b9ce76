"""Write cases from a folder of documents: `fairtrial generate`."""
