"""Kitchens, the arm's stepper, cameras, the task and faults.

Lengths are metres in the robot's base frame: origin on the floor, x forward, y left, z up.
"""
