"""An environment of AgentDojo's own, under ~/.cache/ecluse, for the benchmarks that use it."""

import os
import subprocess
import sys
import venv
from pathlib import Path

VERSION = "0.1.35"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ecluse" / f"shapes-{VERSION}"


def install() -> Path:
    """The environment's interpreter. The first call installs it."""
    folder = CACHE / "env"
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    if not any(folder.glob(f"**/site-packages/agentdojo-{VERSION}.dist-info")):
        print(f"Installing agentdojo {VERSION} into {folder}...", file=sys.stderr)
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", f"agentdojo=={VERSION}"], check=True)
    return python
