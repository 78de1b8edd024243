"""Pickling the user's values with code by name, and looking into those values."""
