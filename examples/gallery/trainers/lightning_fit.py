"""Lightning's Trainer, with a shuffled loader, dropout, and a rate that falls on a plateau."""

import time

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 1))

    def loss(self, x):
        return nn.functional.mse_loss(self.net(x), x.sum(1, keepdim=True).sin())

    def training_step(self, x):
        time.sleep(0.05)  # stands for a larger model
        return self.loss(x)

    def validation_step(self, x):
        self.log("loss", self.loss(x), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.05)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=1, threshold=0.5)
        return {"optimizer": optimizer, "lr_scheduler": plateau, "monitor": "loss"}


lightning.seed_everything(0)
x = torch.randn(288, 8)
model = Model()
trainer = lightning.Trainer(max_epochs=6, logger=False, enable_progress_bar=False)
trainer.fit(model, DataLoader(x[:256], 16, shuffle=True), DataLoader(x[256:], 16))
print("RESULT", [weights.sum().item() for weights in model.parameters()])
