"""Encoders, predictors, probes and their training.

Features are `[..., camera, row, column, channel]`, with the side camera first, then the wrist.
"""
