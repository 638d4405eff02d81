"""What makes a notebook a page."""
