"""From a slow or a wrong row to its cause: explain, shrink and bisect."""
