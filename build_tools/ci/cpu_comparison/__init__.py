"""A package only so that its run.py is not taken for the one above it."""
