"""One step of one answer: its pictures, its files and its interactive page."""
