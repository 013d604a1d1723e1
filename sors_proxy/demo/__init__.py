"""Sample traffic, a stand-in engine, and a timed request. `sors demo` and the benchmarks use them."""
