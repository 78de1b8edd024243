"""Names that pickles from hpcrun 0.2 may hold."""
