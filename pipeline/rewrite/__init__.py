"""Replaces the work that `ir` recognises with dispatches of ukernels."""
