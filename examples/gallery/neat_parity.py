"""neat-python: networks for the parity of two bits, with its parallel evaluator."""

import random
from pathlib import Path

import neat


def fitness(genome, config):
    network = neat.nn.FeedForwardNetwork.create(genome, config)
    pairs = [(0, 0), (0, 1), (1, 0), (1, 1)]
    return -sum((network.activate(pair)[0] - sum(pair) % 2) ** 2 for pair in pairs)


if __name__ == "__main__":
    random.seed(1)
    config = neat.Config(
        neat.DefaultGenome,
        neat.DefaultReproduction,
        neat.DefaultSpeciesSet,
        neat.DefaultStagnation,
        str(Path(__file__).with_suffix(".ini")),
    )
    with neat.ParallelEvaluator(2, fitness) as evaluator:
        winner = neat.Population(config).run(evaluator.evaluate, 4)
    print("best", winner.fitness)
