"""A run: plan, compile, check, time, write. Start reading at `evaluation`."""
