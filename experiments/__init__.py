"""The command line, and the drivers of runs, sweeps and reports."""
