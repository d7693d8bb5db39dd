"""How long the command takes to start: python benchmarks/startup.py

The first run has an empty Numba cache. The peer is a Python process that only imports pandas and
scikit-learn's mixtures.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

COMMAND = Path(sys.executable).with_name("copulavb")
TABLE = Path(__file__).parents[1] / "examples" / "penguins.csv"


def main():
    with tempfile.TemporaryDirectory() as folder:

        def seconds(*command):
            began, env = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": folder}
            subprocess.run(command, check=True, capture_output=True, env=env)
            return time.perf_counter() - began

        def usual(*command):
            return median(seconds(*command) for _ in range(5))

        example = COMMAND, "fit", TABLE, "--out", Path(folder, "results")
        times = {
            "the peer": usual(sys.executable, "-c", "import pandas, sklearn.mixture"),
            "--help": usual(COMMAND, "--help"),
            "the example, first run": seconds(*example),
            "the example, later runs": usual(*example),
        }
    for name, value in times.items():
        print(f"{name:24} {value:5.2f} s {value / times['the peer']:5.1f} times the peer")


if __name__ == "__main__":
    main()
