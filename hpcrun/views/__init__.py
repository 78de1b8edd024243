"""Reading a run: its status, results, logs and report."""
