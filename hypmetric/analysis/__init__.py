"""Measurements of a trained head, for results and reports."""
