"""Facts, their writers, the engine that costs them, plan checks, the monitor."""
