"""Stored measurements: each unit is computed once, kept whole, and found again by its key."""
