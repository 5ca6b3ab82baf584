"""Run the benchmarks: all of them, or those named. `make bench ONLY=engine` runs one.

Each `bench_NAME.py` here has a `run(scratch)` that yields comparisons. Both sides of a
comparison are measured in this one run, so a ratio means something on any machine.
"""

import os
import platform
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).parent


def main(names: list[str]) -> int:
    known = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))
    if unknown := set(names) - set(known):
        sys.exit(f"no benchmark named {', '.join(unknown)}; there are: {', '.join(known)}")
    if len(names) == 1:
        return run_section(names[0])
    # A process each, or one section's memory and garbage would count against the next.
    return max(subprocess.call([sys.executable, __file__, name]) != 0 for name in names or known)


def run_section(name: str) -> int:
    machine = f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores"
    print(f"{name} ({machine})", flush=True)
    is_met = True
    # Beside the checkout, not in the system's temporary place, which may be memory.
    with tempfile.TemporaryDirectory(dir=HERE.parent / "build") as scratch:
        for comparison in import_module(f"bench_{name}").run(Path(scratch)):
            print(f"  {comparison}", flush=True)
            is_met &= comparison.is_met
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
