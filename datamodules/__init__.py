"""From data sets on disk to batches.

``discovery`` reads a data set as a ``Corpus``, ``splitting`` divides it into train, val and test, and the
LightningDataModules in ``modules`` and ``episodic`` serve its rows as batches or as few-shot episodes.
"""
