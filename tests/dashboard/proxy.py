"""A real nginx, with the `location` block that the manual gives."""

import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support import require

USER, PASSWORD = "on-call", "for-this-test"
_MANUAL = Path(__file__).parents[2] / "docs" / "dashboard.md"
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def nginx(folder, port, upstream):
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    require(program, "nginx")
    (folder / "users").write_text(f"{USER}:{{PLAIN}}{PASSWORD}\n")
    location = re.search(r"location /opwatch/ \{.*?\}", _MANUAL.read_text(), re.DOTALL)[0]
    location = location.replace("http://127.0.0.1:8501", upstream)
    location = location.replace("/etc/nginx/opwatch.htpasswd", f"{folder}/users")
    paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in _TEMPORARY)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}}"
        f"http {{ access_log off; {paths} server {{ listen 127.0.0.1:{port}; {location} }} }}"
    )
    with subprocess.Popen([program, "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
        try:
            while not _answers(port):
                assert process.poll() is None
                time.sleep(0.05)
            yield
        finally:
            process.terminate()


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
