"""The user's side. It reaches the gateway over HTTP only."""
