"""A PyTorch training on several ranks. Launch it with `--script-ranks`, or with `torchrun`."""

import time

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import hpcrun

distributed.init_process_group("gloo")
torch.manual_seed(0)
x = torch.randn(256, 8)
data = TensorDataset(x, x.sum(1, keepdim=True).sin())
sampler = DistributedSampler(data)
loader = DataLoader(data, 8, sampler=sampler)
layers = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 1))
model = nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
torch.manual_seed(1 + distributed.get_rank())  # each rank drops out other units

for epoch in hpcrun.loop(range(4), model=model, optimizer=optimizer):
    sampler.set_epoch(epoch)
    for inputs, targets in hpcrun.loop(loader):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        hpcrun.report(epoch=epoch, loss=loss.item())
        time.sleep(0.1)  # stands for a larger model

if distributed.get_rank() == 0:
    print("RESULT", [weights.sum().item() for weights in model.parameters()])
distributed.destroy_process_group()
