"""Other projects' file formats and test names."""
