"""Reading phases: which calls were training, which were evaluation, and which ended a step."""
