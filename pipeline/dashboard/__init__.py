"""`wordqe dashboard`: a build's progress and rows in a browser, and its metrics for Prometheus."""
