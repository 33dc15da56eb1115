"""Commands, ingest, scheduling, commits and progress. The only package that imports Ray."""
