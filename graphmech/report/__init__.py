"""Lays out what the measurements say. It names no metric and runs no model."""
