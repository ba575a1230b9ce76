"""The GitHub workflow that checks each pull request, with its comment and its log."""
