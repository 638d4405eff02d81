"""Proposals, costs and planners. Actions are `[candidate, step, 3]` translations in metres."""
