"""`fairtrial run --watch`: run again whenever a file that the run used changes."""
