"""Put the locked version of uv in a folder, with the standard library alone.

Debian's Python comes without pip and venv, so the wheel is fetched from the package index directly.
"""

import hashlib
import html
import io
import os
import platform
import re
import sys
import urllib.parse
import urllib.request
import zipfile
from pathlib import Path


def wheel_pattern() -> str:
    machine = platform.machine()
    # The musl builds are static, so they run on any Linux.
    return rf"macosx.*_{machine}" if sys.platform == "darwin" else rf"(manylinux|musllinux).*_{machine}"


def main(folder: Path) -> None:
    lock = (Path(__file__).parents[1] / "requirements.lock").read_text()
    version = re.findall(r"^uv==(\S+)", lock, re.MULTILINE)[0]
    index = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/uv/"
    page = urllib.request.urlopen(index, timeout=120).read().decode()
    wanted = rf'href="([^"]*uv-{re.escape(version)}-py3-none-[^"#]*\.whl)#sha256=(\w+)"'
    connections = [link for link in re.findall(wanted, page) if re.search(wheel_pattern(), link[0])]
    if not connections:
        sys.exit(f"uv {version} has no wheel for this machine; install uv and run make with UV=<its path>")
    address, checksum = max(connections, key=lambda link: "musllinux" in link[0])
    wheel = urllib.request.urlopen(urllib.parse.urljoin(index, html.unescape(address)), timeout=120).read()
    if hashlib.sha256(wheel).hexdigest() != checksum:
        sys.exit("the download of uv is damaged; try again")
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "uv"
    program.write_bytes(zipfile.ZipFile(io.BytesIO(wheel)).read(f"uv-{version}.data/scripts/uv"))
    program.chmod(0o755)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
