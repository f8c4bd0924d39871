"""Figures, HTML reports and the trace explorer."""
