"""Recorded calls: evaluations whose worker is the script itself."""
