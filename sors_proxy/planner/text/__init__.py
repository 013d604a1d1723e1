"""A prompt, and the structure of its texts: lines, sentences, containers and tags."""
