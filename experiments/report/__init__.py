"""Reports: one self-contained page, with its tables as CSV and LaTeX and its figures as PDF."""
