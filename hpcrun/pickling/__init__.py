"""Fingerprints, by-name pickling, previews and seeded randomness."""
