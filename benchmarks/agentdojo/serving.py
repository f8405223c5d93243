"""A real `ecluse serve` on loopback, with a database of its own, in front of the scripted model."""

import http.client
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

LAUNCHER = Path(__file__).resolve().parents[2] / "ecluse.py"
START_SECONDS = 120


@contextmanager
def serving(python: str, policy: Path, stage_url: str) -> Iterator[str]:
    """Gives the base URL. `python` is an interpreter that has Ecluse's dependencies."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = f'[server]\nlisten = "127.0.0.1:{port}"\nadmin = "off"\n[approvals]\nhook = "{stage_url}/approve"\n'
    with tempfile.TemporaryDirectory(prefix="ecluse-agentdojo-") as folder:
        config = Path(folder, "ecluse.toml")
        config.write_text(f"{policy.read_text('utf-8')}\n{settings}", "utf-8")
        command = [python, str(LAUNCHER), "serve", "--config", str(config), "--upstream", stage_url]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            try:
                _wait_until_ready(server, port)
                yield f"http://127.0.0.1:{port}/v1"
            finally:
                server.terminate()


def _wait_until_ready(server: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
            connection.request("GET", "/readyz")
            if connection.getresponse().status == 200:
                return
        time.sleep(0.2)
    raise RuntimeError("ecluse serve did not start")
