"""Writing files safely, hashing them, and reading and writing CSV, text and a labelling project's log."""
