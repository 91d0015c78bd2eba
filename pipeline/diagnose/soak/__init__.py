"""Runs seeded random shapes, and shrinks those that fail."""
