"""Reading the configuration file, with errors that name their line."""
