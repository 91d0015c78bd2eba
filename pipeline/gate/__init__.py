"""Compares two runs, and decides whether the newer may pass. docs/gate.md has the method."""
