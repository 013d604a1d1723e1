"""What changes in a text, and the blocks around it."""
