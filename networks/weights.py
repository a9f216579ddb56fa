"""Where the ACAS Xu networks come from: the folder that STLWATCH_DATA names, else a checked download.

The networks are by Katz, Barrett, Dill, Julian and Kochenderfer (Reluplex, CAV 2017), under CC BY 4.0.
"""

import json
import os
from importlib.resources import files
from pathlib import Path

import platformdirs

from stlwatch.errors import ModelError, UnavailableError

ACAS_XU_SOURCE = (
    "https://raw.githubusercontent.com/NeuralNetworkVerification/Marabou/"
    "def57140fd516fef2ec551032ed52dd1a3f3cdf1/resources/nnet/acasxu/"
)


def cache_folder() -> Path:
    return Path(os.environ.get("STLWATCH_CACHE") or platformdirs.user_cache_path("stlwatch"))


def acas_xu_files(source: str = ACAS_XU_SOURCE) -> dict[str, Path]:
    """All 45 files by name, such as "1_1": previous advisory, then tau, both counted from 1."""
    checksums = json.loads(files("stlwatch.networks").joinpath("acas_xu_checksums.json").read_text())
    return {
        name: _locate(f"ACASXU_experimental_v2a_{name}.nnet", checksum, source) for name, checksum in checksums.items()
    }


def _locate(file_name: str, checksum: str, source: str) -> Path:
    if folder := os.environ.get("STLWATCH_DATA"):
        path = Path(folder, "acasxu", file_name)
        if not path.is_file():
            raise ModelError(f"{path} is missing; put the networks there, or unset STLWATCH_DATA to download")
        return path

    import pooch

    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(source + file_name, checksum, file_name, cache_folder() / "acasxu"))
    except (OSError, ValueError) as error:
        raise UnavailableError(
            f"cannot download {source}{file_name} ({type(error).__name__}); put the ACAS Xu networks in "
            "a folder named acasxu, and set STLWATCH_DATA to the folder above it"
        ) from error
