"""Reads MLIR: a module's functions, their signatures, and the work in them.

The modules that import `iree.compiler` are only ever loaded in a child process.
"""
