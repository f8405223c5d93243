"""Install Ecluse as a user would, from a wheel and from a git URL, and run it far from the checkout."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
# Nothing may lead back to the checkout, or to a configuration of this machine's.
ENVIRON = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "ECLUSE_"))}
ADMIN_TOKEN = "a-token-for-this-check-alone"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=ENVIRON, capture_output=True, text=True, timeout=900)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def free_addresses():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]


def fetch(url):
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {ADMIN_TOKEN}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10) as response:
        return response.read().decode()


def wait_until_ready(server, address):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return fetch(f"http://{address}/readyz")
        except OSError:
            time.sleep(0.1)
    sys.exit(f"ecluse serve never became ready at {address}.")


def check_serve(ecluse, home):
    listen, admin = free_addresses()
    config = home / "ecluse.toml"
    config.write_text(config.read_text().replace("127.0.0.1:8484", listen).replace("127.0.0.1:8485", admin))
    environ = {**ENVIRON, "ECLUSE_ADMIN_TOKEN": ADMIN_TOKEN}
    with subprocess.Popen([ecluse, "serve"], cwd=home, env=environ, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until_ready(server, listen)
            wait_until_ready(server, admin)
            assert "<html" in fetch(f"http://{admin}/"), "The console's templates are not in the package."
            server.terminate()
            assert server.wait(60) == 0, "ecluse serve did not stop cleanly."
        finally:
            server.kill()


def check(source, home):
    home.mkdir()
    ecluse = home / "env/bin/ecluse"
    run(sys.executable, "-m", "venv", "env", cwd=home)
    run(home / "env/bin/pip", "install", "--no-compile", source, cwd=home)
    assert "web_search" in run(ecluse, "demo", cwd=home), "ecluse demo did not tell its story."
    run(ecluse, "init", cwd=home)
    run(ecluse, "check", cwd=home)
    check_serve(ecluse, home)
    print(f"From {home.name}: demo, init, check and serve run.", flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder:
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", CHECKOUT, cwd=folder)
        check(next(Path(folder).glob("ecluse-*.whl")), Path(folder, "wheel"))
        check(f"git+{CHECKOUT.as_uri()}", Path(folder, "git"))


if __name__ == "__main__":
    main()
