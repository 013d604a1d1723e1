"""What the operator sees: metrics, reports and recordings."""
