"""The life of a process: wiring, sockets, signals, workers and Redis."""
