"""Small torch programs, and what their profiles hold."""

import torch
from support import rows
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import devtimer


def model():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Dropout(0.1), nn.Linear(8, 1))


def loader(batches, size=2, **options):
    data = TensorDataset(torch.randn(batches * size, 4), torch.randn(batches * size, 1))
    return DataLoader(data, batch_size=size, **options)


def sgd(net):
    return torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.5)


def train(net, optimizer, batches, every=1):
    loss = nn.MSELoss()
    for number, (x, y) in enumerate(batches, 1):
        loss(net(x), y).backward()
        if not number % every:
            optimizer.step()
            optimizer.zero_grad()


def counts(profile=None):
    """Each row's count, and the number of steps."""
    profile = profile or devtimer.snapshot()
    found = {path: row["count"] for path, row in rows(profile).items()}
    return found | {"steps": max(process.steps for process in profile._processes)}


def each(times, *names):
    return dict.fromkeys(names or ("data", "forward", "backward", "optimizer", "steps"), times)


def words(profile=None):
    return " ".join(str(profile or devtimer.snapshot()).split())
