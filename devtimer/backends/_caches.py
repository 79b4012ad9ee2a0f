"""How much memory must be written to empty a GPU's last cache."""

# AMD's runtime reports the L2 cache of one die, which is 4 MB on an MI300X. Behind it lies a cache
# of up to this size that the runtime leaves out. No other GPU's unreported cache is larger.
_LARGEST_UNREPORTED = 256 << 20


def flush_size(reported: int, is_amd: bool = False) -> int:
    """Bytes, given the cache size that the runtime reports, which is 0 if it reports none."""
    return 2 * (reported if reported and not is_amd else max(reported, _LARGEST_UNREPORTED))
