"""Lab tests send scripts to hosts as text, which no linter reads. Most are long tests, which CI does not run."""

import re
import subprocess
import sys

from tools.lab.shell import CHECKOUT


def test_the_scripts_of_lab_tests_import_only_what_the_node_code_has():
    sources = "\n".join(path.read_text() for path in (CHECKOUT / "tests/cluster").glob("*.py"))
    imports = set(re.findall(r"from _node[\w.]* import [\w, *]+", sources))
    assert imports
    script = "\n".join(sorted(imports))
    subprocess.run([sys.executable, "-B", "-c", script], cwd=CHECKOUT / "plugins/module_utils", check=True)
