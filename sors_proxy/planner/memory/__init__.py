"""What has been learned, in bounded tables. It holds fingerprints and offsets, never text."""
