"""The monitor: a thread that samples whether the device has work, and where the program is."""
