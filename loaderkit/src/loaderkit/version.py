"""loaderkit's version, and the check that an exported script runs on the same code that was benchmarked."""

import hashlib
import shlex
import sys
from functools import cache
from pathlib import Path

from loaderkit.errors import UserError

__version__ = "0.1.0"

PACKAGE = Path(__file__).parent
DIGEST_LENGTH = 12


@cache
def exact_version() -> str:
    """Returns the version with a digest of the code, such as 0.1.0+g0123456789ab.

    An export's wheel has this version, because pip skips a wheel whose version is installed already.
    """
    digest = hashlib.sha256()
    for file in sorted(PACKAGE.rglob("*.py")):
        digest.update(ascii(file.relative_to(PACKAGE).parts).encode())
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    # The letter keeps a digest of only digits from being read as a number, which would lose its leading zeros.
    return f"{__version__}+g{digest.hexdigest()[:DIGEST_LENGTH]}"


def wheel_name(version: str) -> str:
    return f"loaderkit-{version}-py3-none-any.whl"


def require_version(version: str, wheel_folder: Path) -> None:
    """Raises UserError, with the command that mends it, unless the imported loaderkit has this exact version.

    It goes by the code and not by pip's records, so the same code passes whether it came from a wheel or a clone.
    """
    if exact_version() == version:
        return
    wheel = wheel_folder / wheel_name(version)
    command = [sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-deps", str(wheel)]
    raise UserError(
        f"this script was measured with loaderkit {version}, but {PACKAGE} is {exact_version()}, which may give "
        f"other batches. To use that anyway, delete the script's call of require_version. Otherwise run: "
        f"{shlex.join(command)}"
    )
