"""The script's side of a long job: a script that works by itself, with no evaluations."""
