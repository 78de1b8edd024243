"""Fingerprints and seeds. They are part of the disk format, and golden values freeze them."""
