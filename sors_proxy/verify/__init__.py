"""Whether a model answers as well when Sors lays its prompts out: on known answers, or on a user's own log."""
