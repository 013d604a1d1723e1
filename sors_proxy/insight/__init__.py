"""Evidence from traffic: the estimate of reuse, what breaks a cache, and what to do next."""
