"""A run's report: its figures as plain data, and the page that shows them."""
