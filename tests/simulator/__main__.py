"""python -m simulator [supervisor | jobs | replay] [--seeds N | --seed N]"""

import argparse
import functools
import multiprocessing

from simulator import replay, run, scenario

DRAWS = {"supervisor": scenario.draw, "jobs": scenario.draw_with_jobs}
PLAYERS = {side: functools.partial(run.play_seed, draw=draw) for side, draw in DRAWS.items()}
PLAYERS["replay"] = replay.play_seed
_MOST_SHOWN = 20


def failure(side, seed):
    try:
        PLAYERS[side](seed)
    except AssertionError as error:
        return str(error)
    return None


def play_many(side, seeds):
    """Returns whether all have passed."""
    with multiprocessing.Pool() as pool:
        outcomes = pool.imap(functools.partial(failure, side), range(seeds), chunksize=100)
        failures = list(filter(None, outcomes))
    for text in failures[:_MOST_SHOWN]:
        print(text)
    print(f"{side}: {seeds - len(failures)} passed, {len(failures)} failed")
    return not failures


def show(side, seed):
    if side == "replay":
        played = replay.ReplayedRun(seed)
    else:
        played = run.Run(DRAWS[side](seed))
        print(*played.scenario.calls, *played.scenario.attempts, sep="\n")
    try:
        played.play()
    finally:
        print(*played.journal[1:], sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("side", nargs="?", choices=PLAYERS, help="Simulate only this one.")
    parser.add_argument("--seeds", type=int, default=100_000, help="Play that many, from 0.")
    parser.add_argument("--seed", type=int, help="Play this one, and print its journal.")
    options = parser.parse_args()
    if options.seed is not None:
        show(options.side, options.seed)
    else:
        sides = [options.side] if options.side else PLAYERS
        passed = [play_many(side, options.seeds) for side in sides]
        raise SystemExit(not all(passed))
