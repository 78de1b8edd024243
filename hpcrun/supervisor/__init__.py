"""One attempt: a `core` that decides, and a `driver` that does what it says."""
