"""From data sets on disk to batches.

``discovery`` reads a data set as a ``Corpus``, ``splitting`` divides it into train, val and test, ``episodes`` draws
few-shot episodes, and the LightningDataModules in ``modules`` and ``episodic`` serve images or cached features.
"""
