"""Labelling a folder of photos: the project at work, its audits and exports, and sorting photos into folders."""
