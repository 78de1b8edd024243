"""The processes from which workers are forked: importer, loader and nursery."""
