"""Heads: plain modules from support and query features to logits."""
