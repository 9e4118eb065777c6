"""The ``Head`` interface and the paper's method.

Read in this order: ``base``, ``prototypes``, ``mining``, ``generators``, ``distance``, ``adaptive`` (Algorithm 1).
``adaptive_transductive`` goes on from there, and also learns from the queries.
``scalar_form``, ``batching`` and ``chunks`` make it fast. Of what they do, only the shortlist changes a result.
"""
