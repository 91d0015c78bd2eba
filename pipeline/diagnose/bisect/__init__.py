"""Finds the first commit at which a row broke or slowed."""
