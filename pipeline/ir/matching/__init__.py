"""Recognises contractions, attention and marked tasks among a module's ops."""
