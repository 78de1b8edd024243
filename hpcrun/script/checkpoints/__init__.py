"""The script's own checkpoints: which one a `restore` goes on from."""
