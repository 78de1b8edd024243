"""Dask: a graph of `delayed` calls, on its scheduler for processes."""

import dask


@dask.delayed
def simulate(n):
    return n * n


if __name__ == "__main__":
    total = dask.delayed(sum)([simulate(n) for n in range(24)])
    print("total", total.compute(scheduler="processes", chunksize=1))
