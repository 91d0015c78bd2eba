"""What a build needs: the IREE tools, the artifact cache, stored tunings and the settings."""
