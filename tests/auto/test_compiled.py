"""Automatic phases change nothing about torch.compile, in any of its forms."""

import contextlib

import pytest
import torch
from programs import counts, each, loader, model, words
from torch import nn
from torch._dynamo.utils import counters

import devtimer


class Broken(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), model()

    def forward(self, x):
        x = self.first(x)
        torch._dynamo.graph_break()
        return self.second(x)


def job(way, graphs):
    def backend(graph, inputs):
        graphs.append([str(node.op) for node in graph.graph.nodes])
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch.manual_seed(0)
    net = called = Broken() if "break" in way else model()
    optimizer = torch.optim.Adam(net.parameters())
    update = optimizer.step

    def step(x):
        called(x).square().sum().backward()
        update()
        optimizer.zero_grad()

    if way.startswith("model"):
        called = torch.compile(net, backend=backend, fullgraph="break" not in way)
    elif way == "method":
        net.compile(backend=backend)
    elif way == "blocks":
        net[0].compile(backend=backend), net[3].compile(backend=backend)
    elif way == "forward":
        net.forward = torch.compile(net.forward, backend=backend)
    elif way.startswith("function"):
        called = torch.compile(lambda x: net(x) + 1, backend=backend)
    elif way == "optimizer":
        update = torch.compile(optimizer.step, backend=backend)
    else:
        step = torch.compile(step, backend=backend)
    return net, step


def outcome(way, watching):
    torch._dynamo.reset(), counters.clear()
    net, step = job(way, graphs := [])
    with watching():
        for x, _ in loader(6):
            step(x)
    breaks = sum(counters["graph_break"].values())
    return [each.tolist() for each in net.parameters()], graphs, breaks, counters["frames"]["total"]


UNSEEN = {
    **dict.fromkeys(["model", "model with a break", "method", "blocks", "forward"], ()),
    "function": ("forward",),
    "function with a break": (),
    "optimizer": ("optimizer",),
    "whole step": ("forward", "optimizer"),
}


@pytest.mark.parametrize("way", UNSEEN)
def test_the_same_graphs_and_results(way, caplog):
    *plain, frames = outcome(way, contextlib.nullcontext)
    *watched, watched_frames = outcome(way, lambda: devtimer.auto(monitor=False))
    assert watched == plain
    assert watched_frames <= frames  # Dynamo gives up on some of torch's own frames for good
    assert counts() == {name: n for name, n in each(6).items() if name not in UNSEEN[way]}
    assert all(f"'{name}', since no" in words() for name in UNSEEN[way])
    assert "devtimer may miss" not in caplog.text


@pytest.mark.parametrize("way", ["model", "method", "function", "optimizer"])
def test_starting_and_stopping_after_a_compile_causes_no_other(way):
    torch._dynamo.reset()
    _, step = job(way, graphs := [])
    for _ in range(3):
        step(torch.ones(2, 4))
    before = len(graphs)
    with devtimer.auto(monitor=False):
        step(torch.ones(2, 4))
    step(torch.ones(2, 4))
    assert len(graphs) == before


def test_a_function_that_runs_inside_and_outside_a_phase_is_compiled_once():
    torch._dynamo.reset()
    net, outer, graphs = model(), nn.Linear(4, 4), []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    net.register_forward_hook(lambda *_: None)  # so that Dynamo traces the module's call
    with devtimer.auto(monitor=False):
        function = torch.compile(lambda x: net(x) + 1, backend=backend)
        outer.forward = function
        function(torch.ones(2, 4)), outer(torch.ones(2, 4))
    assert len(graphs) == 1
