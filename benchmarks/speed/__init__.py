"""wordqe against its peers, stage by stage, in one run: `python -m benchmarks.speed --help`."""
