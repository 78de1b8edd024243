"""The remote copy of a run: keeping it up, fetching it, and settling which copy goes on."""
