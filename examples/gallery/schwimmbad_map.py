"""schwimmbad: one interface for several kinds of pool."""

from schwimmbad import MultiPool


def energy(task):
    mass, speed = task
    return mass * speed**2 / 2


if __name__ == "__main__":
    with MultiPool(2) as pool:
        print("energies", pool.map(energy, [(mass, 3) for mass in range(8)]))
