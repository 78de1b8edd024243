"""Diagnostics in a worker: what evaluations do with the generators and state that they inherit."""
