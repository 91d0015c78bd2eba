"""A module's commands are recorded once and replayed (prebuilt), or at each call (streamed)."""

from .parameters import choice

RUNTIMES = PREBUILT, STREAMED = ("prebuilt", "streamed")

parse_runtime = choice("runtime", RUNTIMES)
