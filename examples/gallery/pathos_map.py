"""pathos: a pool that takes a lambda, and several inputs."""

from pathos.pools import ProcessPool

if __name__ == "__main__":
    pool = ProcessPool(nodes=2)
    powers = pool.map(lambda base, exponent: base**exponent, range(8), [2, 3] * 4)
    pool.close()
    pool.join()
    pool.clear()
    print("powers", powers)
