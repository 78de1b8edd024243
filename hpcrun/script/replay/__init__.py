"""Following the record of earlier attempts, and extending it."""
