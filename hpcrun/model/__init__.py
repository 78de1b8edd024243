"""Records, the state that they fold to, settings, errors and units."""
