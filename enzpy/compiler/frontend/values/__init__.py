"""What Python's numbers, arrays and objects are while tracing, and the state of one trace."""
