"""Training that fits its length to the data and to a time budget, and keeps its best model."""
