"""Where the bundled networks come from: the folder that STLWATCH_DATA names, else a checked download.

ACAS Xu's are by Katz, Barrett, Dill, Julian and Kochenderfer (Reluplex, CAV 2017), under CC BY 4.0.
VertCAS's are by Kyle Julian (sisl/VerticalCAS), under the MIT licence.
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
VERTCAS_SOURCE = "https://raw.githubusercontent.com/sisl/VerticalCAS/7edae51b7cf348e8341b4a4d01897d7513c8e64c/networks/"


def cache_folder() -> Path:
    return Path(os.environ.get("STLWATCH_CACHE") or platformdirs.user_cache_path("stlwatch"))


def acas_xu_files(source: str = ACAS_XU_SOURCE) -> dict[str, Path]:
    """All 45 files by name, such as "1_1": previous advisory, then tau, both counted from 1."""
    checksums = _checksums("acas_xu")
    by_file = {f"ACASXU_experimental_v2a_{name}.nnet": checksum for name, checksum in checksums.items()}
    return dict(zip(checksums, _locate_all("acasxu", by_file, source), strict=True))


def vertcas_files(source: str = VERTCAS_SOURCE) -> list[Path]:
    """The nine files, by previous advisory."""
    return _locate_all("vertcas", _checksums("vertcas"), source)


def _checksums(family: str) -> dict[str, str]:
    return json.loads(files("stlwatch.networks").joinpath(f"{family}_checksums.json").read_text())


def _locate_all(family: str, checksums: dict[str, str], source: str) -> list[Path]:
    wanted = f"the {len(checksums)} files from {source}{min(checksums)} to {max(checksums)}"
    return [_locate(family, name, checksum, source, wanted) for name, checksum in checksums.items()]


def _locate(family: str, file_name: str, checksum: str, source: str, wanted: str) -> Path:
    if folder := os.environ.get("STLWATCH_DATA"):
        path = Path(folder, family, file_name)
        if not path.is_file():
            raise ModelError(f"{path} is missing; fetch {wanted} into that folder, or unset STLWATCH_DATA")
        return path

    import pooch

    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(source + file_name, checksum, file_name, cache_folder() / family))
    except (OSError, ValueError) as error:
        raise UnavailableError(
            f"cannot download {file_name} ({type(error).__name__}); fetch {wanted}, put them in "
            f"a folder named {family}, and set STLWATCH_DATA to the folder above it"
        ) from error
