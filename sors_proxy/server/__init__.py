"""The I/O shell: routes, the engine client, metrics and the life of the process."""
