"""Adapters: the contract, the registry and one module per runtime."""

from ._contract import Backend, MonitorCalls

__all__ = ["Backend", "MonitorCalls"]
