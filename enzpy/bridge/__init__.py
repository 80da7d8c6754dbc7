"""What `enzpy.jax` and `enzpy.torch` share: a call of any function, seen as one from flat arrays to flat arrays."""
