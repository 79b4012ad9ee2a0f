"""A job for torchrun with two ranks, of which the second hangs in its data set."""

import time

import torch
import torch.distributed as dist


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        if index == 5 and dist.get_rank() == 1:
            time.sleep(3600)
        return torch.ones(8)


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for batch in torch.utils.data.DataLoader(Rows()):
    model(batch).sum().backward()
    optimizer.step()
