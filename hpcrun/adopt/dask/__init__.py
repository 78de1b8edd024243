"""A Dask `Client` on a local cluster.

The client and its cluster stay real, and do all that is not adopted. Only the tasks that the script
submits go to hpcrun's workers, and give futures of ours.
"""

from hpcrun.adopt.dask.client import adopt

__all__ = ["adopt"]
