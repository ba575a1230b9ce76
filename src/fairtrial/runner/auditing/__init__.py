"""Make the suite of an audit: from the default detectors, or from a judge's proposal."""
