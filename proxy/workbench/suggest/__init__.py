"""A draft policy from the tools that were seen."""
