"""Finds a smallest case that fails in the same way, and writes its bug report."""
