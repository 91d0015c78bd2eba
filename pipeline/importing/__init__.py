"""Opens the cases that name a user's file: an MLIR module, or a PyTorch model."""
