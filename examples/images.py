"""Trains a small convolutional net on made-up pictures. It is slow, and the manual says why."""

import argparse
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZE = 96 if DEVICE == "cuda" else 24


def read_picture(index):
    time.sleep(0.001)  # as a network disk would
    return torch.full((3, SIZE, SIZE), index % 10 / 10)


class Pictures(Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return read_picture(index).flip(2), index % 10


def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3), nn.BatchNorm2d(outputs), nn.ReLU())


def train(steps, workers):
    layers = block(3, SIZE), block(SIZE, SIZE), block(SIZE, SIZE), nn.AdaptiveAvgPool2d(1)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(SIZE, 10)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    for pictures, labels in DataLoader(Pictures(64 * steps), 64, num_workers=workers):
        loss = nn.functional.cross_entropy(model(pictures.to(DEVICE)), labels.to(DEVICE))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--workers", type=int, default=0)
    train(**vars(parser.parse_args()))
