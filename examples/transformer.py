"""Profile a small transformer that learns to predict the next byte of a Python source file."""

import inspect

import torch
from torch import nn

import devtimer

CONTEXT, WIDTH = 64, 128


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(256, WIDTH)
        self.position = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0.0, batch_first=True)
            for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, device=tokens.device)
        x = self.embed(tokens) + self.position
        for block in self.blocks:
            x = block(x, mask, is_causal=True)
        return self.head(x)


def batches(count, size=16):
    text = torch.tensor(list(inspect.getsource(inspect).encode()))
    windows = torch.utils.data.TensorDataset(text.unfold(0, CONTEXT + 1, 1))
    sampler = torch.utils.data.RandomSampler(windows, replacement=True, num_samples=count * size)
    return torch.utils.data.DataLoader(windows, batch_size=size, sampler=sampler)


def main():
    torch.manual_seed(0)
    device = next(kind for kind in ("cuda", "xpu", "cpu") if getattr(torch, kind).is_available())
    model = Transformer().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    devtimer.watch(model)
    for (batch,) in devtimer.steps(batches(40)):
        tokens = batch.to(device)
        with devtimer.timed(device, "forward"):
            loss = nn.functional.cross_entropy(model(tokens[:, :-1]).mT, tokens[:, 1:])
        with devtimer.timed(device, "backward"):
            loss.backward()
        with devtimer.timed(device, "optimizer"):
            optimizer.step()
            optimizer.zero_grad()
    print(f"loss {loss.item():.2f}")
    devtimer.report()


if __name__ == "__main__":
    main()
