"""Graph tasks: their text, their right answers and the evidence for each answer token."""
