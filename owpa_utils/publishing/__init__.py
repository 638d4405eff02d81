"""Runs chapters with papermill, and builds the book and student copies from them."""
