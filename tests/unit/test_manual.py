"""The manual's examples, links and pins hold for today's code."""

import ast
import re

import dask
import yaml

from kluster_runtime.spec.cluster import load_spec

from ..harness import ROOT

PAGES = {page: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]}


def test_every_cluster_in_an_example_has_a_valid_spec():
    calls = [
        node
        for text in PAGES.values()
        for block in re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)
        for node in ast.walk(ast.parse(block))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "Cluster"
    ]
    assert calls
    for call in calls:
        call.keywords = [it for it in call.keywords if it.arg not in ("gateway", "token")]
        eval(ast.unparse(call), {"Cluster": load_spec, "GATEWAY_IMAGE": "kluster:1", "dask": dask})


def anchors(text):
    headings = re.findall(r"^#+ (.*)", text, re.M)
    return [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings]


def test_every_link_leads_somewhere():
    changelog = ROOT / "CHANGELOG.md"
    for page, text in (PAGES | {changelog: changelog.read_text()}).items():
        for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), (page, path)
            assert not anchor or anchor in anchors(target.read_text()), (page, path, anchor)


def test_the_index_lists_every_page():
    listed = set(re.findall(r"\]\(([^)#]*)", PAGES[ROOT / "docs/README.md"]))
    assert listed == {str(it.relative_to(ROOT / "docs")) for it in ROOT.glob("docs/*/*.md")}


def test_every_page_that_the_code_names_exists():
    tops = "benchmarks", "examples", "inventories", "kluster_runtime", "playbooks", "roles"
    files = [it for top in tops for it in (ROOT / top).rglob("*") if it.suffix in (".py", ".yml")]
    for file in [ROOT / "Makefile", *files]:
        for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text()):
            assert (ROOT / page).exists(), (file, page)


def test_every_source_file_that_a_page_names_exists():
    tops = "benchmarks", "examples", "kluster_runtime", "molecule", "roles", "tests"
    files = [f"/{it.relative_to(ROOT)}" for top in tops for it in (ROOT / top).rglob("*.py")]
    for page in ROOT.glob("docs/contributors/*.md"):
        for name in re.findall(r"`([\w/]+\.py)`", PAGES[page]):
            assert any(it.endswith(f"/{name}") for it in files), (page, name)


def test_the_readme_pins_the_dask_that_the_roles_install():
    defaults = yaml.safe_load((ROOT / "roles/kluster_runtime/defaults/main.yml").read_text())
    version = defaults["kluster_runtime_dask_version"]
    assert f"dask=={version} distributed=={version}" in PAGES[ROOT / "README.md"]
