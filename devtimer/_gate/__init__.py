"""The paired gate, in which two running programs take turns at each benchmark."""
