"""Say how a system fails: group its failures, count each kind, and question its traces."""
