"""Finds the cases to track in a user's spreadsheet, model configuration or program."""
