"""Software stacks whose event times are known to be wrong. A match is advice, never a verdict."""

from __future__ import annotations

import re


def _version(text: str) -> tuple[int, ...]:
    found = re.match(r"\d+(\.\d+)*", text)
    return tuple(map(int, found[0].split("."))) if found else ()


def for_stack(adapter: str, facts: dict[str, str]) -> list[str]:
    torch, ipex, driver, sycl = (
        _version(facts.get(key, "")) for key in ("torch", "ipex", "driver", "sycl")
    )
    advice = []
    # Level Zero drivers are numbered 1.x.build; OpenCL ones by year.
    old_driver = (1,) < driver < (1, 3, 27642) and adapter in ("torch.xpu", "dpctl")
    if old_driver or () < ipex < (2, 1, 30):
        advice.append(
            "Event times can be random with IPEX before 2.1.30+xpu, or with a driver before "
            "release 803 (1.3.27642). The reported case worked once both were upgraded."
        )
    if adapter != "torch.xpu":
        return advice
    if (2, 3) <= torch < (2, 6) or (torch >= (2, 6) and () < sycl < (20250000,)):
        advice.append(
            "This torch has no elapsed_time on XPU, so devtimer uses the host clock. "
            "torch 2.6 or later, built with SYCL 2025.0 or later, has it."
        )
    affected_card = re.search(r"\bMax\b|\bB\d\d+\b|Battlemage", facts.get("name", ""))
    if (20250000,) <= sycl < (20250100,) and affected_card:
        advice.append(
            "Negative times were reported with oneAPI 2025.0 on Max and Battlemage GPUs. "
            "Try a torch built with 2025.1 or later."
        )
    return advice
