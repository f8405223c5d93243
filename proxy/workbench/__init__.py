"""Trying a policy out: the scripted model, policy tests, replay, suggestions."""
