"""Planners, costs, the episode loop and the scorer. Actions are `[candidate, step, size]` metres."""
