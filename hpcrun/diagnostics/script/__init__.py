"""Diagnostics in the script's process: what has changed between attempts, and why it diverges."""
