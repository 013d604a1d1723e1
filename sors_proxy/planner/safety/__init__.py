"""The allow list, its guards, and every word list."""
