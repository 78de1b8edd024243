"""One long PyTorch training: torch_loop.py [EPOCHS [SECONDS_AN_EPOCH]]. Three lines are hpcrun's."""

import sys
import time

import torch
from torch import nn

import hpcrun

epochs, pause_s = int(sys.argv[1]) if sys.argv[1:] else 12, float(sys.argv[2]) if sys.argv[2:] else 0.1
x = torch.randn(512, 8)
loader = torch.utils.data.DataLoader(list(zip(x, x.sum(1, keepdim=True).sin(), strict=True)), 64, shuffle=True)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), 0.01)

first, model, optimizer, loss = hpcrun.restore((0, model, optimizer, None))
for epoch in range(first, epochs):
    for inputs, targets in loader:
        optimizer.zero_grad()
        (batch_loss := nn.functional.mse_loss(model(inputs), targets)).backward()
        optimizer.step()
    time.sleep(pause_s)  # stands for a larger model
    hpcrun.report(epoch=epoch, loss=(loss := batch_loss.item()))
    hpcrun.checkpoint((epoch + 1, model, optimizer, loss))
print("RESULT", loss)
