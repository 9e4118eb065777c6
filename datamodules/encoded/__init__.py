"""The files of ``hypmetric encode``: a data set's features, with all that is needed to treat them as its images."""
