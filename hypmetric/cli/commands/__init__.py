"""One file for each sub-command. Its ``main`` takes the arguments and returns what to print."""
