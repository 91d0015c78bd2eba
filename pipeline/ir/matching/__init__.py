"""Recognises that work in a module's ops."""
