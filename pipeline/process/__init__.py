"""Child processes, locks, and facts about the host."""
