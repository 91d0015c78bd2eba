"""The work that ukernels can take over, described without MLIR's Python bindings."""
