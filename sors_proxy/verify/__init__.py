"""Whether a model answers as well when Sors lays its prompts out: tasks, trials and their statistics."""
