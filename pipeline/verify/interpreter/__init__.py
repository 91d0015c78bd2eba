"""Runs a user's module in NumPy, and bounds the error that a right kernel may have.

`reading` turns MLIR into a plain `Program`, and `evaluation` runs one. Both belong in a child
process. docs/checking.md explains the bound.
"""
