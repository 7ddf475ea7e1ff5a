"""Requirements files as people save them: read in the client, and installed by the real uv."""

import base64
import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import dask
import pytest

from kluster_runtime import SpecError
from kluster_runtime.agent.startup.builder import build
from kluster_runtime.agent.startup.node import Fatal
from kluster_runtime.spec.cluster import ClusterSpec, load_spec
from kluster_runtime.spec.update import Update

from ..conftest import need
from ..harness import run
from ..packages import only_from, wheel

TEXT = "# Für alle\nnumpy==2.3  # pinned\n\npandas >= 2, \\\n  < 4\ncolorama; os_name == 'nt'"
LINES = ["numpy==2.3", "pandas >= 2, < 4", "colorama; os_name == 'nt'"]
# A project that needs no build tools: it hands over a wheel that it has.
BACKEND = """
import glob, shutil
def build_wheel(folder, *args, **keys):
    shutil.copy(name := glob.glob("*.whl")[0], folder)
    return name
build_editable = build_wheel
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read(tmp_path):
    def read(text, **keys):
        (tmp_path / "r.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_spec(environment={"requirements": "r.txt", **keys}).environment

    return read


@pytest.fixture
def built(read, tmp_path, monkeypatch):
    """Builds a file's environment, and returns its Python. The index has `a` 1.0 and 2.0."""
    for name in ("dask", "distributed"):
        wheel(tmp_path / "wheels", name, dask.__version__)
    for version in ("1.0", "2.0", "3.0rc1"):
        wheel(tmp_path / "wheels", "a", version)
    monkeypatch.setenv("UV_CONFIG_FILE", only_from(tmp_path / "wheels"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("KLUSTER_BUILDS", str(tmp_path / "builds"))
    return lambda text: build(dict(read(text)))


def version_of(python, module="a"):
    return run(python, "-Ic", f"import {module}; print({module}.VERSION)").stdout.strip()


def project(folder, name="own"):
    wheel(folder, name, "1.0")
    (folder / "backend.py").write_text(BACKEND)
    settings = "requires = []\nbuild-backend = 'backend'\nbackend-path = ['.']"
    (folder / "pyproject.toml").write_text(f"[build-system]\n{settings}\n")
    return folder


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_way_that_a_file_was_saved_makes_no_difference(read, encoding, newline):
    environment = read(TEXT.replace("\n", newline).encode(encoding))
    assert (environment.requirements.lines, environment.dask) == (LINES, dask.__version__)


def test_a_path_starts_at_the_specs_file_or_else_here(tmp_path):
    (tmp_path / "far/more").mkdir(parents=True)
    files = {
        "r.txt": "here",
        "far/r.txt": "far\n-r more/r.txt",
        "far/more/r.txt": "--requirement=last.txt\n-c ../limits.txt",
        "far/more/last.txt": "last",
        "far/limits.txt": "far<2",
        "far/spec.yml": "environment: {requirements: gone.txt}\n"
        "scheduler: {environment: {conda: ./env}}\n"
        "groups: {a: {environment: {requirements: [r.txt, ../r.txt]}}}",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for load in (load_spec, lambda *args, **keys: Update.load(*args, **keys).spec):
        spec = load("far/spec.yml", environment={"requirements": "r.txt"})
        assert spec.environment.requirements.lines == ["here"]
        found = spec.groups["a"].environment.requirements
        assert (found.lines, found.constraints) == (["far", "last", "here"], ["far<2"])
        assert spec.scheduler.environment.conda == str(tmp_path / "far/env")
        assert load(spec.given()) == spec
    with pytest.raises(SpecError, match=r"spec.yml: environment.requirements: cannot .*far/gone"):
        load_spec("far/spec.yml")


@pytest.mark.parametrize("parse", [ClusterSpec.parse, Update.parse])
def test_what_a_gateway_parses_may_name_no_file(read, parse):
    read("numpy")
    with pytest.raises(SpecError, match="only in a spec that Kluster's own client reads"):
        parse({"groups": {"a": {"environment": {"requirements": "r.txt"}}}})


@pytest.mark.parametrize(
    ("text", "keys", "version"),
    [
        ("dask>=2023", {}, dask.__version__),
        ("numpy", {"dask": "2025.5.0"}, "2025.5.0"),
        ("dask<2026", {"dask": "2025.5.0"}, "2025.5.0"),
        ("Dask[array] == 2025.5.1\ndistributed==2025.5.1\ndask-image==1", {}, "2025.5.1"),
        ("distributed==2025.5.1 --hash=sha256:00", {}, "2025.5.1"),
        ("dask==2024.8.0; python_version<'3.10'\ndask==2025.7.0", {}, "2025.7.0"),
        ("dask==2025.7.0; python_version>'3.19'", {"python": "3.20"}, "2025.7.0"),
    ],
)
def test_dask_is_the_clients_unless_the_file_or_the_spec_says_otherwise(read, text, keys, version):
    assert read(text, **keys).dask == version


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("dask==2025.5.0", {"dask": "2025.7.0"}, "asks for dask==2025.5.0, and dask is 2025.7.0"),
        ("dask<2025", {}, f"this client has {dask.__version__}; pin one release"),
        ("dask==2025.5.0\ndistributed==2025.7.0", {}, "also for 2025.5.0"),
        ("dask==2.30.0", {}, "not a Dask release"),
        ("a", {"dask": "latest"}, "not a Dask release"),
        ("a\n\nnumpy=2.3=py311_0", {}, r"r.txt, line 3: 'numpy=2.3=py311_0' is not a requirement"),
        ("name: science\ndependencies:\n  - numpy", {}, r"line 1: .* use \{conda: NAME\}"),
        ("-r r.txt", {}, "includes itself"),
        ("-c gone.txt", {}, "line 1: cannot read .*gone.txt: No such file"),
        ("-e .", {}, "there is no project or archive at"),
        ("--user", {}, "--user not recognized"),
        ("--pre numpy", {}, "give it a line of its own"),
        ("a --config-settings=b=c", {}, "only --hash can"),
        ("--require-hashes\na==1 --hash=sha256:00", {}, "needs dask and distributed"),
        ("a @ file:///home/conda/feedstock_root/a_1/work", {}, "pip list --format=freeze"),
        ("numpy".encode("utf-16-le"), {}, "save the file as UTF-8"),
        pytest.param("a\n" * 2**19, {}, "over the limit", id="large"),
        ("a", {"conda": "b"}, "is a whole environment"),
    ],
)
def test_what_cannot_work_is_refused_at_once(read, text, keys, message):
    with pytest.raises(SpecError, match=message):
        read(text, **keys)


def test_a_freeze_of_the_client_does_not_fetch_kluster_from_an_index(read, caplog):
    for frozen in ("kluster_runtime==0.1", "kluster-runtime @ file:///gone/kluster-0.1.whl"):
        assert read(f"{frozen}\nkluster-runtime-x").requirements.lines == ["kluster-runtime-x"]
    assert caplog.text.count("kluster-runtime is left out") == 2


def test_the_user_is_told_of_an_empty_file(read, caplog):
    assert read("# to do").dask == dask.__version__
    assert "r.txt names no packages" in caplog.text


def test_secrets_are_neither_shown_nor_kept(read, built, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    chosen = read("-i https://me:${TOKEN}@index.invalid\na @ https://a.invalid/a.whl?key=hunter2")
    spec = ClusterSpec.parse({"environment": chosen, "groups": {"a": {"environment": chosen}}})
    assert str(spec.given()).count("hunter2") == 4
    assert "hunter2" not in str([spec.shown(), spec.without_env().given()])
    for wrong in ("-i x https://hunter2@a.invalid", "--pre https://hunter2@a.invalid"):
        with pytest.raises(SpecError) as refused:
            read(wrong)
        assert "hunter2" not in str(refused.value)
    monkeypatch.setenv("UV_OFFLINE", "1")
    with pytest.raises(Fatal, match=r"the build failed.*a\.invalid") as failed:
        built("b @ https://me:hunter2@a.invalid/b-1-py3-none-any.whl?key=hunter2")
    assert "hunter2" not in str(failed.value)


def test_a_password_with_a_slash_is_hidden_and_a_port_is_not(read, built):
    text = "b @ https://me:hunter2/x@a.invalid/b-1-py3-none-any.whl"
    lines = read(f"{text}\ngit+https://a.invalid:81/c@v1").without_secrets().requirements.lines
    assert lines == [text.replace("me:hunter2/x", "***"), "git+https://a.invalid:81/c@v1"]
    with pytest.raises(Fatal, match=r"the build failed.*a\.invalid") as failed:
        built(text)
    assert "hunter2" not in str(failed.value)


def test_an_edit_gives_a_new_build_and_a_comment_does_not(built, tmp_path):
    (limits := tmp_path / "limits.txt").write_text("a<2")
    first = built(text := "a\n-c limits.txt\nabsent; sys_platform == 'win32'")
    assert (version_of(first), built(f"# new\n{text}")) == ("1.0", first)
    limits.write_text("")
    assert version_of(built(text)) == "2.0"
    assert version_of(built(f"--pre\n{text}")) == "3.0rc1"
    assert version_of(first) == "1.0"


def test_local_projects_and_wheels_are_installed_from_any_folder(built, read, tmp_path):
    project(tmp_path)
    project(tmp_path / "my lib", "lib")
    archive = wheel(tmp_path / "dist", "b", "1.0")
    wheel(tmp_path / "more", "c", "1.0")
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/dev.txt").write_text("-e .[test]\n--no-index -f ../more\nc")
    text = f"-r lists/dev.txt\nlib @ ./my lib ; os_name == 'posix'\n.\\dist\\{archive.name}"
    python = built(f"{text}\n--only-binary a,c")
    assert [version_of(python, it) for it in ("own", "lib", "b", "c")] == ["1.0"] * 4
    before = read(text)
    wheel(tmp_path / "dist", "b", "1.0", {"b.py": "VERSION = 'built again'"})
    assert read(text) != before


def test_hashes_are_checked(built, tmp_path):
    def pinned(name, version):
        content = (tmp_path / f"wheels/{name}-{version}-py3-none-any.whl").read_bytes()
        return f"{name}=={version} \\\n    --hash=sha256:{hashlib.sha256(content).hexdigest()}\n"

    own = pinned("dask", dask.__version__) + pinned("distributed", dask.__version__)
    assert version_of(built(pinned("a", "1.0"))) == "1.0"
    assert version_of(built(f"--require-hashes\n{own}{pinned('a', '1.0')}")) == "1.0"
    with pytest.raises(Fatal, match=r"(?i)hash mismatch"):
        built(pinned("a", "1.0").replace("1.0", "2.0"))


def test_a_variable_comes_from_the_client_or_else_from_the_job(built, read, monkeypatch):
    request = dict(read("a==${WANTED}"))
    with pytest.raises(Fatal, match=r"use \$\{WANTED\}, which is not set"):
        build(request)
    monkeypatch.setenv("WANTED", "1.0")
    assert version_of(build(request)) == "1.0"
    assert read("a==${WANTED}").requirements.lines == ["a==1.0"]


class WithPassword(SimpleHTTPRequestHandler):
    def send_head(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}":
            return super().send_head()
        return self.send_error(401)


@pytest.fixture
def served(tmp_path):
    with HTTPServer(("127.0.0.1", 0), partial(WithPassword, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://me:hunter2@127.0.0.1:{server.server_port}"
        server.shutdown()


def test_indexes_are_used_as_pip_uses_them(built, served, tmp_path, monkeypatch):
    for name in ("dask", "distributed"):
        wheel(tmp_path / "main" / name, name, dask.__version__)
    wheel(tmp_path / "main/a", "a", "2.0")
    wheel(tmp_path / "extra/a", "a", "1.0")
    (tmp_path / "wheels/uv.toml").write_text("")
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "the-sites").as_uri())
    text = f"-i {served}/main --trusted-host 127.0.0.1\n--extra-index-url={served}/extra\na"
    assert version_of(built(text)) == "2.0"


def test_a_repositorys_password_is_on_no_command_line(built, served, tmp_path, monkeypatch):
    need(git := shutil.which("git"), "git")
    commit = "git -c user.name=t -c user.email=t@example.org commit -qm t"
    script = f"git init -qb main && git add . && {commit} && git update-server-info"
    run("sh", "-c", f"{script} && mv .git ../own.git", cwd=project(tmp_path / "source"))
    (spy := tmp_path / "bin/git").parent.mkdir()
    spy.write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/calls\nexec {git} "$@"\n')
    spy.chmod(0o755)
    monkeypatch.setenv("PATH", str(spy.parent), prepend=":")
    assert version_of(built(f"-e git+{served}/own.git@main#egg=own"), "own") == "1.0"
    calls = (tmp_path / "calls").read_text()
    assert "own.git" in calls
    assert "hunter2" not in calls
