"""One long Lightning training, which saves by its own means and never imports hpcrun."""

import time
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    first_epoch = 0

    def __init__(self, rate):
        super().__init__()
        torch.manual_seed(0)
        self.rate = rate
        self.net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 1))
        self.x = torch.randn(256, 8)

    # Lightning's checkpoints hold no random generator, so the order and the dropout are seeded
    # by the epoch.
    def train_dataloader(self):
        generator = torch.Generator().manual_seed(max(self.first_epoch, self.current_epoch))
        order = torch.randperm(len(self.x), generator=generator).tolist()
        # Without a generator of its own, the loader would draw from the global one.
        return DataLoader(self.x, 64, sampler=order, generator=generator)

    def on_load_checkpoint(self, checkpoint):
        # The first loader is made before `current_epoch` is restored.
        self.first_epoch = checkpoint["epoch"] + 1

    def on_train_epoch_start(self):
        torch.manual_seed(self.current_epoch)

    def training_step(self, x):
        time.sleep(0.05)  # stands for a larger model
        return nn.functional.mse_loss(self.net(x), x.sum(1, keepdim=True).sin())

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.rate)


def train(rate, folder, *callbacks):
    trainer = lightning.Trainer(
        max_epochs=12,
        callbacks=[ModelCheckpoint(folder, "last", enable_version_counter=False), *callbacks],
        reload_dataloaders_every_n_epochs=1,
        logger=False,
        enable_progress_bar=False,
    )
    model = Model(rate)
    last = Path(folder, "last.ckpt")
    trainer.fit(model, ckpt_path=last if last.exists() else None)
    return model.eval().net(model.x).sum().item()


if __name__ == "__main__":
    print("RESULT", train(0.01, "checkpoints"))
