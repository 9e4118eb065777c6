"""``hypmetric evaluate``: many heads on the same episodes of many data sets, as a paper's table."""
