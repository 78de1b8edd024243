"""python -m simulator [--seeds N | --seed N]"""

import argparse
import multiprocessing

from simulator import scenario
from simulator.run import Run, play_seed


def failure(seed):
    try:
        play_seed(seed)
    except AssertionError as error:
        return str(error)
    return None


def show(seed):
    run = Run(scenario.draw(seed))
    print(*run.scenario.calls, *run.scenario.attempts, sep="\n")
    try:
        run.play()
    finally:
        print(*run.journal[1:], sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=100_000, help="Play that many, from 0.")
    parser.add_argument("--seed", type=int, help="Play this one, and print its scenario and its journal.")
    options = parser.parse_args()
    if options.seed is not None:
        show(options.seed)
    else:
        with multiprocessing.Pool() as pool:
            failures = [text for text in pool.imap(failure, range(options.seeds), 100) if text]
        print(*failures[:20], f"{options.seeds - len(failures)} passed, {len(failures)} failed", sep="\n")
        raise SystemExit(bool(failures))
