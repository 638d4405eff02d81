"""Planners, costs, the episode loop and the scorer. Actions are in metres."""
