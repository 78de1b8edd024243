"""Giving a run its next job, exactly once."""
