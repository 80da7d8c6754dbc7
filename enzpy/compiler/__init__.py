"""The compiler. `driver.py` reads from top to bottom as the way through it."""
