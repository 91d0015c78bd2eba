"""Runs kept over time, and their lasting changes. docs/history.md describes the files."""
