"""What the book's notebooks should not have to show."""
