"""The labelling page with its server, and the review page, which has the same scripts and no server."""
