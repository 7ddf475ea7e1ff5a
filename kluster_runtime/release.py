"""The version of this copy of Kluster. The build reads it from here too."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

NUMBER = "0.1.0"


def files() -> Iterator[tuple[str, bytes]]:
    """The name and the content of each of the package's files."""
    package = Path(__file__).parent
    for path in sorted(package.rglob("*")):
        if path.is_file() and "__pycache__" not in path.relative_to(package).parts:
            yield path.relative_to(package).as_posix(), path.read_bytes()


def version() -> str:
    """The number, and a digest of the package's files that tells its releases apart."""
    digest = hashlib.sha256()
    for name, content in files():
        digest.update(f"{name}\0".encode() + content)
    return f"{NUMBER}+s{digest.hexdigest()[:10]}"
