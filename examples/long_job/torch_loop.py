"""One long PyTorch training. Two lines are hpcrun's.

torch_loop.py [EPOCHS [SECONDS_AN_EPOCH]]
"""

import sys
import time

import torch
from torch import nn

import hpcrun

epochs = int(sys.argv[1]) if len(sys.argv) > 1 else 12
pause_s = float(sys.argv[2]) if len(sys.argv) > 2 else 0.1

x = torch.randn(512, 8)
y = x.sum(1, keepdim=True).sin()
loader = torch.utils.data.DataLoader(list(zip(x, y, strict=True)), 64, shuffle=True)
model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 1))
optimizer = torch.optim.Adam(model.parameters(), 0.01)

losses = []
for epoch in hpcrun.loop(range(epochs), model=model, optimizer=optimizer, losses=losses):
    for inputs, targets in loader:
        optimizer.zero_grad()
        batch_loss = nn.functional.mse_loss(model(inputs), targets)
        batch_loss.backward()
        optimizer.step()
    time.sleep(pause_s)  # stands for a larger model
    losses.append(batch_loss.item())
    hpcrun.report(epoch=epoch, loss=losses[-1])
print("RESULT", losses[-1])
