"""What is to be compiled, and what compiled code assumes. A cache hit needs nothing else of the compiler."""
