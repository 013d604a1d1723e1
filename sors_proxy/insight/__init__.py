"""Evidence from traffic: the estimate of reuse, and what breaks a cache."""
