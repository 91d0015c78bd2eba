"""The host's CPU, through IREE's llvm-cpu back end."""
