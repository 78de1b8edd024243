"""Changing a run: start, resume, join, submit, stop and verify."""
