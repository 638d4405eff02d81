"""Things done with the robot: drive a path, execute candidates, collect frames, run episodes."""
