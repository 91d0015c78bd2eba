"""A user's C kernel as a variant: its plan, its build, and its guarded calls."""
