"""Wheels and conda environments that tests make themselves, so that they need no index."""

import zipfile
from pathlib import Path

from .harness import bare_python


def wheel(folder, name, version, files=None, requires=()):
    """A wheel of one module, which knows its `VERSION`."""
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    about = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
    files = (files or {f"{name}.py": f"VERSION = {version!r}"}) | {
        f"{info}/METADATA": "\nRequires-Dist: ".join([*about, *requires]) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = "".join(f"{it},,\n" for it in (*files, f"{info}/RECORD"))
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in (files | {f"{info}/RECORD": record}).items():
            archive.writestr(member, text)
    return path


def only_from(folder):
    """A config file, with which uv installs from this folder alone."""
    (folder / "uv.toml").write_text(f"no-index = true\nfind-links = ['{folder}']\n")
    return str(folder / "uv.toml")


def like_conda(prefix, *, has_dask=True):
    """A virtual environment with a conda environment's folders. Activating it sets GREETING."""
    (scripts := prefix / "etc/conda/activate.d").mkdir(parents=True)
    (scripts / "greet.sh").write_text('export GREETING="from $CONDA_PREFIX"\n')
    (prefix / "conda-meta").mkdir()
    python = Path(bare_python(prefix))
    for link in () if has_dask else prefix.glob("lib/*/site-packages/*"):
        link.unlink()
    return python
