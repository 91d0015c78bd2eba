"""The command line: options in, one call of the API, text and an exit status out."""

from .app import main

__all__ = ["main"]
