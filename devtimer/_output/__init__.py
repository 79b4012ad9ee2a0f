"""Where measurements go: to subscribers, into snapshots, to files and to other ranks."""
