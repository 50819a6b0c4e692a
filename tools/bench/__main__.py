"""Runs benchmarks and prints medians and ratios. A benchmark is a module here with `measure(repeat) -> [Figure]`."""

import argparse
import importlib
import os
import pkgutil
from importlib.metadata import version
from types import ModuleType

from tools.lab.shell import CHECKOUT, write

from . import plot
from .figures import table


def benchmarks() -> dict[str, ModuleType]:
    found = (module.name for module in pkgutil.iter_modules([os.path.dirname(__file__)]) if module.name != "__main__")
    modules = {name: importlib.import_module(f"{__package__}.{name}") for name in found}
    return {name: module for name, module in modules.items() if hasattr(module, "measure")}


def main() -> None:
    known = benchmarks()
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--repeat", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - known.keys():
        parser.error(f"there is no benchmark {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    print(f"ansible-core {version('ansible-core')}, {os.cpu_count()} cores, {arguments.repeat} repetitions")
    for name in arguments.names or known:
        title = str(known[name].__doc__).splitlines()[0]
        print(f"\n## {name}: {title}\n", flush=True)
        before = os.getloadavg()[0]
        figures = known[name].measure(arguments.repeat)
        print(table(figures))
        if any(figure.unit == "s" for figure in figures):
            write(CHECKOUT / f".build/bench/{name}.svg", plot.bars(title, figures))
        print(f"\nLoad average: {before:.1f} before, {os.getloadavg()[0]:.1f} after.", flush=True)


if __name__ == "__main__":
    main()
