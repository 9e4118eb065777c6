"""``hypmetric score``: measuring a classifier on labelled photos, and the page that shows the result."""
