"""Training an encoder on the base classes, before it is frozen."""
