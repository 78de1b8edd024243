"""Running one program, and reading its metrics."""
