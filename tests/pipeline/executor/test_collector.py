import subprocess
import sys

# In a process of its own, since the setting is for good.
GROWING = """
import gc, weakref
from wordqe.pipeline.executor.collector import collect_sparingly

collect_sparingly()
before, young = gc.get_stats()[2]["collections"], lambda: None
young.cycle, watched = young, weakref.ref(young)
del young
kept = [[] for _ in range(500_000)]
print(gc.get_stats()[2]["collections"] - before, watched() is None)
"""


def test_a_growing_process_makes_no_full_collection_and_still_frees_young_cycles():
    assert subprocess.check_output([sys.executable, "-c", GROWING], text=True) == "0 True\n"
