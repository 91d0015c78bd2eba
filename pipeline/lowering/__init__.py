"""Finds ops in any MLIR module and rewrites them into ukernel dispatches.

The modules that import `iree.compiler` are only ever loaded in a child process.
"""
