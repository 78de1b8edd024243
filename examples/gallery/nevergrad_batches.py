"""nevergrad: ask and tell in batches. Its own `minimize` tells results in the order they come."""

from concurrent.futures import ProcessPoolExecutor

import nevergrad as ng


def sphere(x):
    return float(sum((x - 0.5) ** 2))


if __name__ == "__main__":
    optimizer = ng.optimizers.TwoPointsDE(parametrization=2, budget=32, num_workers=4)
    optimizer.parametrization.random_state.seed(1)
    with ProcessPoolExecutor(2) as executor:
        for _ in range(8):
            candidates = [optimizer.ask() for _ in range(4)]
            losses = executor.map(sphere, [candidate.value for candidate in candidates])
            for candidate, loss in zip(candidates, losses, strict=True):
                optimizer.tell(candidate, loss)
    print("best", optimizer.provide_recommendation().value)
