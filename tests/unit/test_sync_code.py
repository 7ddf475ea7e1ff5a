"""Which of the client's files `sync` sends, and which it lists as left out."""

import json
import os
import random
import shutil
import sys
import sysconfig
import time
import venv
from pathlib import Path

import pytest

from kluster_runtime.agent.reloading.packages import packages_in, without_compiled
from kluster_runtime.client.sync.ignoring import Ignored

from ..conftest import need
from ..harness import ROOT, run
from ..packages import wheel

FIND = """\
import json
from kluster_runtime.client.sync.code import Code
code = Code()
print(json.dumps([sorted(code.files), code.notices()]))
"""
BACKENDS = {
    "setuptools": "setuptools.build_meta",
    "hatchling": "hatchling.build",
    "flit_core": "flit_core.buildapi",
    "pdm-backend": "pdm.backend",
}


def write(folder, files):
    for name, text in files.items() if isinstance(files, dict) else ((it, "") for it in files):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


class Laptop:
    """A virtual environment that also sees the tests' packages, and a folder to work in."""

    def __init__(self, folder):
        venv.create(folder / "env", symlinks=True)
        self.python = folder / "env/bin/python"
        self.site = next(folder.glob("env/lib/*/site-packages"))
        ours = [str(ROOT), sysconfig.get_path("purelib")]
        write(self.site, {"tests.pth": f"import sys; sys.path.extend({ours!r})"})
        (folder / "work").mkdir()
        self.work = folder / "work"

    def run(self, *arguments, cwd=None, check=True):
        env = {name: it for name, it in os.environ.items() if name != "PYTHONPATH"}
        return run(self.python, *arguments, cwd=cwd or self.work, env=env, check=check)

    def finds(self, first=""):
        files, notices = json.loads(self.run("-c", f"{first}\n{FIND}").stdout)
        return files, "\n".join(notices)

    def install(self, name, project, files):
        origin = {"url": project.as_uri(), "dir_info": {"editable": True}}
        info = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.5\n",
            "direct_url.json": json.dumps(origin),
            "RECORD": "".join(f"{it},,\n" for it in files),
        }
        write(write(self.site, files) / f"{name}-1.5.dist-info", info)


@pytest.fixture
def laptop(tmp_path):
    return Laptop(tmp_path)


def test_modules_beside_the_notebook_are_sent_and_nothing_else(laptop, tmp_path):
    sent = ["mod.py", "pkg/__init__.py", "pkg/inner/0001_step.py", "utils/helpers.py"]
    quiet = [
        *("data.csv", "data/1.csv", "data/deep/down/stray.py", "my-script.py", "mod.old.py"),
        *(".env", ".hidden/a.py", "pkg/.secret.py", "pkg/README.md", "build/lib/__init__.py"),
        *("venv/pyvenv.cfg", "venv/a.py", "conda/conda-meta/x", "conda/a.py", "out/a.py"),
    ]
    missed = ["pkg/table.csv", "pkg/images/a.png", "pkg/fast.abi3.so", "pkg/_version.py"]
    write(laptop.work, [*sent, *quiet, *missed])
    write(laptop.work, {".gitignore": "out/\n", "pkg/.gitignore": "_version.py\n"})
    (laptop.work / "pkg/loop").symlink_to(laptop.work / "pkg")
    (laptop.work / "dangling.py").symlink_to("nowhere")
    os.mkfifo(laptop.work / "pipe.py")
    write(tmp_path / "elsewhere", ["used.py", "unused.py"])

    files, notices = laptop.finds("import sys; sys.path.append('../elsewhere'); import used")
    assert files == sorted([*sent, "used.py"])
    assert "data files of packages: pkg/images/, pkg/table.csv." in notices
    assert "compiled extensions, which fit only this machine: pkg/fast.abi3.so." in notices
    assert notices.count("\n") == 2 and ".gitignore names: pkg/_version.py" in notices


def test_a_link_to_a_folder_is_followed_only_to_a_package_or_to_what_is_imported(laptop, tmp_path):
    write(tmp_path, ["scratch/old/notes.py", "scratch/job.py", "lib/__init__.py", "used/a.py"])
    for name in ("scratch", "lib", "used"):
        (laptop.work / name).symlink_to(tmp_path / name)
    assert laptop.finds("import used.a")[0] == ["lib/__init__.py", "used/a.py"]


def test_a_script_takes_its_own_folder_and_not_the_current_one(laptop, tmp_path):
    write(laptop.work, {"run.py": FIND, "mod.py": ""})
    home = write(tmp_path / "home", ["other.py"])
    files, _ = json.loads(laptop.run(laptop.work / "run.py", cwd=home).stdout)
    assert files == ["mod.py", "run.py"]


def test_each_kind_of_editable_install_is_sent_with_its_metadata(laptop, tmp_path):
    src = write(tmp_path / "a", ["src/a/__init__.py", "src/a/local.py", "tests/test_a.py"])
    write(src, {".gitignore": "local.py", "pyproject.toml": ""})
    laptop.install("a", src, {"__editable__.a-1.5.pth": f"{src / 'src'}\n"})
    flat = write(tmp_path / "b", ["lib/__init__.py", "one.py", "setup.py"])
    mapping = {"space.b": str(flat / "lib"), "one": str(flat / "one")}
    laptop.install("b", flat, {"__editable___b_finder.py": f"MAPPING: dict[str, str] = {mapping}"})
    linked = write(tmp_path / "c", ["c/__init__.py"])
    laptop.install("c", linked, {})
    (laptop.site / "c").symlink_to(linked / "c")
    laptop.install("lost", tmp_path / "lost", {})
    write(laptop.site, {"own.pth": str(write(tmp_path / "plain", ["plain.py"]))})
    write(laptop.work, ["a/notes.py"])  # A namespace yields to a regular package.

    files, notices = laptop.finds()
    modules = ["a/__init__.py", "c/__init__.py", "one.py", "plain.py", "space/b/__init__.py"]
    assert files == sorted([*modules, *(f"{it}-1.5.dist-info/METADATA" for it in (*"abc", "lost"))])
    assert "names: a/local.py" in notices and "cannot be found: lost" in notices


def test_a_package_from_a_local_wheel_is_sent_whole(laptop, tmp_path):
    built = wheel(tmp_path / "dist", "own", "1.0", {"own/__init__.py": "", "own/table.csv": ""})
    run(sys.executable, "-m", "uv", "pip", "install", f"--python={laptop.python}", built)
    outside = write(tmp_path, ["tool.py"]) / "tool.py"  # A record may name any path.
    with (laptop.site / "own-1.0.dist-info/RECORD").open("a") as record:
        record.write(f"{outside},,\nown/../{os.path.relpath(outside, laptop.site)},,\n")
    assert laptop.finds() == (
        ["own-1.0.dist-info/METADATA", "own/__init__.py", "own/table.csv"],
        "",
    )


def test_sent_code_does_not_hide_a_build_with_its_extension(tmp_path):
    records = {
        "fast-1.dist-info/RECORD": "fast/_c.so,,\n",
        "pure-1.dist-info/RECORD": "pure.py,,\n",
    }
    built = packages_in([str(write(tmp_path / "site-packages", records))])
    kept = ["fast-1.dist-info/METADATA", "pure-1.dist-info/METADATA", "pure.py"]
    assert list(without_compiled(dict.fromkeys([*kept, "fast/__init__.py"]), built)) == kept


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["src/", ""], ids=["src", "flat"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_what_real_backends_install_is_sent(laptop, tmp_path, backend, layout):
    about = (
        f"[build-system]\nrequires = ['{backend}']\nbuild-backend = '{BACKENDS[backend]}'\n"
        "[project]\nname = 'my-tool'\nversion = '2.5'\ndescription = ''\n"
    )
    project = write(tmp_path / "tool", {"pyproject.toml": about})
    write(project, [f"{layout}my_tool/__init__.py", f"{layout}my_tool/sub/__init__.py"])
    uv = sys.executable, "-m", "uv", "pip", "install", f"--python={laptop.python}"
    need(not run(*uv, "--dry-run", backend, check=False).returncode, "an index")
    run(*uv, "-e", project)
    files, notices = laptop.finds()
    wanted = {"my_tool/__init__.py", "my_tool/sub/__init__.py", "my_tool-2.5.dist-info/METADATA"}
    assert ({it for it in files if not it.endswith(".txt")}, notices) == (wanted, "")


def test_a_huge_tree_of_data_is_not_searched_and_too_much_code_is_refused(laptop):
    write(laptop.work, ["mod.py", *(f"data/{a}/{b}.csv" for a in range(20) for b in range(50))])
    count = (
        "import os; real, seen = os.scandir, []\n"
        "os.scandir = lambda it: seen.append(str(it)) or real(it)"
    )
    program = f"{count}\n{FIND}print(sum('/work/data' in it for it in seen))"
    assert laptop.run("-c", program).stdout.split("\n")[:2] == ['[["mod.py"], []]', "1"]

    with write(laptop.work, ["big/table.py"]).joinpath("big/table.py").open("w") as file:
        file.truncate(2**40)
    began, done = time.monotonic(), laptop.run("-c", FIND, check=False)
    assert (
        f"limit is 32 MiB of code, and {laptop.work} takes it past that, the largest being big"
        in done.stderr
    )
    assert time.monotonic() < began + 20


def test_ignored_files_are_those_that_git_ignores(tmp_path):
    need(shutil.which("git"), "git")
    names, chance = ["a", "b", "ab", "a b"], random.Random(23)
    files = [f"{it}.py" for it in names]
    files += [f"{top}/{it}" for top in names for it in files]
    files += [f"{top}/{it}" for top in "ab" for it in files[4:]]
    run("git", "init", "-q", write(tmp_path, files))
    parts = ["a", "b", "*", "**", "a*", "?.py", "*.py", "[ab].py", "[!a]*", "a\\ b", "**.py"]

    def rule():
        text = "/".join(chance.choices(parts, k=chance.choice([1, 1, 2, 3])))
        return chance.choice(["", "", "!", "/"]) + text + chance.choice(["", "", "/", " "])

    for _ in range(150):
        rules = {f"{it}.gitignore": f"{rule()}\n{rule()}\n" for it in ("", "a/")}
        write(tmp_path, rules)
        listed = run("git", "ls-files", "-zo", "--exclude-per-directory=.gitignore", cwd=tmp_path)
        ignored = Ignored(tmp_path)
        kept = {
            name
            for name in files
            if not ignored(tmp_path / name, False)
            and not any(ignored(tmp_path / it, True) for it in list(Path(name).parents)[:-1])
        }
        assert kept == set(listed.stdout.split("\0")) & set(files), rules


def test_a_folder_that_its_repository_ignores_is_still_sent(tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "*\nb.py", "project/a.py": ""})
    ignored = Ignored(tmp_path / "project")
    assert [ignored(tmp_path / "project" / it, False) for it in ("a.py", "b.py")] == [False, True]
