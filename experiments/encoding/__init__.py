"""``hypmetric encode``: making a data set's features, alone or in workers, and writing them to a file."""
