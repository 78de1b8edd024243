"""Hydra: a sweep with `--multirun`, on its default launcher."""

from pathlib import Path

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig

SWEEP = {"mode": "MULTIRUN", "sweeper": {"params": {"rate": "range(6)"}}}
ConfigStore.instance().store(name="config", node={"rate": 0, "hydra": SWEEP})


@hydra.main(version_base=None, config_name="config")
def train(config):
    Path(HydraConfig.get().runtime.output_dir, "loss.txt").write_text(str(config.rate**2))


train()
print("losses", sorted(int(path.read_text()) for path in Path("multirun").rglob("loss.txt")))
