"""Decisions about time, with no I/O: the deadline, durations, what starts, and what resumes."""
