"""The stages that chapters load: each runs an experiment and returns plain tables."""
