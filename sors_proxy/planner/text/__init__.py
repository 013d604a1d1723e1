"""A text's structure: lines, sentences, containers, units and tags."""
