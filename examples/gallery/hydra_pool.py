"""Hydra: an application whose tasks get its configuration."""

import functools
from dataclasses import dataclass
from multiprocessing import Pool

import hydra
from hydra.core.config_store import ConfigStore


@dataclass
class Config:
    power: int = 2
    count: int = 12


def simulate(config, n):
    return n**config.power


ConfigStore.instance().store("config", Config)


@hydra.main(version_base=None, config_name="config")
def main(config):
    with Pool(2) as pool:
        print("sum", sum(pool.map(functools.partial(simulate, config), range(config.count))))


if __name__ == "__main__":
    main()
