"""A run as a page, a summary or a file for another tool. docs/reports.md describes each."""
