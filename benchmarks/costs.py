"""Measures the wall time and peak memory of a whole process."""

import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass

_MAX_TENFOLD_TIME_RATIO = 12
_MAX_TENFOLD_MEMORY_RATIO = 10
_MAX_PRINTED_COMMAND_LENGTH = 500
_BYTES_PER_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float
    """The peak memory of the largest process. A run with the embedded server has only one."""

    def __str__(self) -> str:
        return f"{self.seconds:6.1f} s {self.gigabytes:4.1f} GB"


def measure_platelog(*arguments: object) -> Cost:
    """Return the cost of the `platelog` command with `arguments`."""
    return measure_python("-m", "platelog", *arguments)


def measure_python(*arguments: object, **environment: str) -> Cost:
    """Return the cost of `python` with `arguments` and the extra `environment` variables. Exit if it fails.

    This file is run as a small intermediate process, because a child's peak memory starts at its parent's.
    """
    python_arguments = list(map(str, arguments))
    command = [sys.executable, "-S", __file__, *python_arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, env=os.environ | environment)
    if result.returncode:
        sys.exit(f"python {' '.join(python_arguments)[:_MAX_PRINTED_COMMAND_LENGTH]} failed")
    seconds, gigabytes = map(float, result.stdout.split())
    return Cost(seconds, gigabytes)


def is_growth_linear(typical: Cost, tenfold: Cost) -> bool:
    """Return whether time and memory grow at most about linearly from a `typical` input to a `tenfold` one."""
    return (
        tenfold.seconds < _MAX_TENFOLD_TIME_RATIO * typical.seconds
        and tenfold.gigabytes < _MAX_TENFOLD_MEMORY_RATIO * typical.gigabytes
    )


def main() -> None:
    """Run `python` with this process's arguments, and print its seconds and peak gigabytes."""
    started_at = time.perf_counter()
    subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
    peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * _BYTES_PER_MAXRSS_UNIT
    print(time.perf_counter() - started_at, peak_bytes / 1e9)


if __name__ == "__main__":
    main()
