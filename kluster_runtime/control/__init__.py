"""The control loop, the store and the limits."""
