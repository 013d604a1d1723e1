"""The one model of a prefix cache, and the choice of a layout."""
