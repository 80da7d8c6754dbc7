"""What comes in from Python, and what goes back to it."""
