"""Adapters: the contract, the registry and one module per runtime."""

from ._contract import Backend

__all__ = ["Backend"]
