"""The version of this copy of Kluster. The build reads it from here too."""

import hashlib
from pathlib import Path

NUMBER = "0.1.0"


def version() -> str:
    """The number, and a digest of the package's files that tells its releases apart."""
    package, digest = Path(__file__).parent, hashlib.sha256()
    for path in sorted(package.rglob("*")):
        if path.is_file() and "__pycache__" not in path.relative_to(package).parts:
            digest.update(f"{path.relative_to(package)}\0".encode() + path.read_bytes())
    return f"{NUMBER}+s{digest.hexdigest()[:10]}"
