"""Measures what a machine can do at best, and holds each row's time to that."""
