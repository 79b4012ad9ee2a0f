"""All that devtimer knows about frameworks, apart from the adapters and the operators."""
