"""Decisions about time, as pure functions: the deadline, durations, what starts, and what a resume runs."""
