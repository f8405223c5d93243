"""The life of the process: listeners, workers, reloads, upkeep."""
