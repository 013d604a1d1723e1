"""HTTP itself: bodies, the engine client, relaying, WebSockets and errors."""
