"""Runs chapters, and builds the book and student copies from them."""
