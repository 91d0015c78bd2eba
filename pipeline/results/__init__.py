"""The rows of a run, their file, and what identifies a row from one run to the next."""
