"""Reports what `make coverage` has measured, and fails if too little of `plugins/` has run."""

import ast
import os
import sys
from pathlib import Path

from coverage import Coverage, CoverageData

from ..lab.shell import CHECKOUT

LEAST_OF_ALL = 90
LEAST_OF_A_FILE = 70


def add_lines_from_hosts(data: CoverageData, measurements: Path) -> None:
    lines: dict[str, set[int]] = {}
    for record in measurements.glob("*.lines"):
        # A host that lost power may have left an empty file.
        executed = ast.literal_eval(record.read_text() or "{}")
        for name, numbers in executed.items():
            lines.setdefault(str(CHECKOUT / name), set()).update(numbers)
    data.add_lines(lines)


def main() -> None:
    measured = Coverage(data_suffix=False, config_file=CHECKOUT / "pyproject.toml")
    measured.load()
    measured.combine()
    add_lines_from_hosts(measured.get_data(), Path(os.environ["SLOTWISE_COVERAGE"]))
    files = sorted(str(file) for file in (CHECKOUT / "plugins").rglob("*.py"))
    total = measured.report(files, show_missing=True, skip_covered=True, precision=1)
    too_little = []
    for file in files:
        _, statements, _, missed, _ = measured.analysis2(file)
        if 100 * (len(statements) - len(missed)) < LEAST_OF_A_FILE * len(statements):
            too_little.append(f"Less than {LEAST_OF_A_FILE}% of {os.path.relpath(file, CHECKOUT)} has run.")
    if total < LEAST_OF_ALL:
        too_little.append(f"Less than {LEAST_OF_ALL}% of plugins/ has run.")
    if too_little:
        sys.exit("\n".join(too_little))


main()
