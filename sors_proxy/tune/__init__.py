"""Proposes rules from a log of requests, for the operator to review."""
