"""A sweep's rows: from a table, a grid, samples or a file of commands."""
