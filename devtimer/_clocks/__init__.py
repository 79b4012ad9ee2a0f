"""Device clocks, and the check of each against the host clock."""
