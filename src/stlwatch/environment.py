"""What must be settled before the libraries are imported."""

import atexit
import os
import sys
import typing


def prepare() -> None:
    if sys.version_info >= (3, 13):
        # rtamt and its parser import this module, which Python has dropped. All that it held is in typing.
        sys.modules.setdefault("typing.io", typing)
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(os.path.join("~", ".cache"))
    if not (os.path.isabs(home) and _may_write(home)):
        _cache_elsewhere()


def _cache_elsewhere() -> None:
    """Where the package may not be written either, numba cannot even be imported without a place for its cache."""
    given = os.environ.get("STLWATCH_CACHE")
    if not (folder := given if given and _may_write(given) else _private_folder()):
        return
    os.environ["STLWATCH_CACHE"] = given or folder
    os.environ.setdefault("MPLCONFIGDIR", os.path.join(folder, "matplotlib"))
    if not _may_write(os.path.dirname(__file__)):
        os.environ.setdefault("NUMBA_CACHE_DIR", os.path.join(folder, "numba"))
        if numba := sys.modules.get("numba"):
            numba.config.reload_config()


def _private_folder() -> str | None:
    """numba runs what it finds in its cache, so no other user may be able to write there."""
    import shutil
    import tempfile

    try:
        if hasattr(os, "getuid"):
            folder = os.path.join(tempfile.gettempdir(), f"stlwatch-{os.getuid()}")
            if not os.path.lexists(folder):
                os.makedirs(folder, 0o700, exist_ok=True)
            if (found := os.lstat(folder)).st_uid == os.getuid() and found.st_mode & 0o170077 == 0o040000:
                return folder
        atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="stlwatch-"), ignore_errors=True)
    except OSError:
        return None
    return folder


def _may_write(folder: str) -> bool:
    """It need not exist yet."""
    folder = os.path.abspath(folder)
    while not os.path.exists(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return os.path.isdir(folder) and os.access(folder, os.W_OK)
