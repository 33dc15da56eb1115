"""wordqe against its peers, stage by stage, in one run: `python -m benchmarks.speed --help`."""

import os

# POT would import these if they are installed, which takes seconds.
os.environ |= {f"POT_BACKEND_DISABLE_{name}": "1" for name in ("JAX", "CUPY", "TENSORFLOW")}
