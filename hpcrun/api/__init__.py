"""What a script imports: `map`, `drive`, `Executor`, `Pool` and the small calls."""
