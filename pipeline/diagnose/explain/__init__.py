"""Says why a row takes the time it does. docs/diagnose.md has the method."""
