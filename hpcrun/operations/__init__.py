"""Changing a run: start, resume, stop, check and verify."""
