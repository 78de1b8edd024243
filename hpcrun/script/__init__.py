"""What the user's script calls, and its replay."""
