"""The remote copy of a run: keeping it current, fetching it, and deciding which copy goes on."""
