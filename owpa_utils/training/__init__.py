"""Collecting rollouts, and fitting predictors and probes."""
