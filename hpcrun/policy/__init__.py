"""Decisions, as functions of the run's state and a time: no process, disk or clock."""
