"""Running a model on pictures and videos, and drawing what it finds."""
