"""The `ecluse` command. Every Python module behind it is private."""

import os
import sys


def main() -> None:
    # An install keeps `rules`, `proxy` and `migrations` in this folder; a checkout has them beside this file.
    installed = os.path.join(os.path.dirname(os.path.abspath(__file__)), "ecluse_app")
    if os.path.isdir(installed):
        sys.path.insert(0, installed)

    from proxy.cli.main import main as command

    command(prog_name="ecluse")


if __name__ == "__main__":
    main()
