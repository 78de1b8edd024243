"""Handing evaluations to the supervisor, or running them here under plain Python."""
