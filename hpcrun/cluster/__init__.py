"""Everything that knows Slurm, and the allocation's size."""
