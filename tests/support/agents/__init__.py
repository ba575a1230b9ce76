"""Agents, servers and programs that the tests play against."""
