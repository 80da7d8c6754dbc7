"""The passes that decide what a program means or refuse it, and so run in the plain pipeline too."""
