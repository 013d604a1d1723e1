"""What each route does: the pipeline, passthrough, admin, status and the dashboard."""
