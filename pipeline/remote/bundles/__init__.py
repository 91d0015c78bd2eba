"""Carries compiled rows, in one file, to the machine that has the device."""
