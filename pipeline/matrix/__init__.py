"""The tracked matrix: reading it, selecting from it and adding to it."""
