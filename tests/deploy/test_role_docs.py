"""A role's argument specs, defaults and README agree, and so do a module's options and its docs."""

import importlib
import re

import pytest
import yaml

from ..harness import ROOT

ROLES = sorted(it.name for it in (ROOT / "roles").iterdir())
MODULES = sorted(it.stem for it in (ROOT / "plugins/modules").glob("*.py"))


def read(role, file):
    return yaml.safe_load((ROOT / "roles" / role / file).read_text())


def entry_points(role):
    return read(role, "meta/argument_specs.yml")["argument_specs"]


def options_of(role):
    return [it for entry in entry_points(role).values() for it in entry["options"].items()]


def readme_of(role):
    return (ROOT / "roles" / role / "README.md").read_text()


@pytest.mark.parametrize("role", ROLES)
def test_each_option_is_required_or_declares_the_default_that_it_has(role):
    defaults = read(role, "defaults/main.yml")
    optional = [(name, it) for name, it in options_of(role) if not it.get("required")]
    own = [(name, it) for name, it in optional if name.startswith(role)]
    assert [(name, it["default"]) for name, it in own] == [(it, defaults[it]) for it, _ in own]
    assert {name for name, _ in own} == set(defaults)
    assert all(it["description"] for _, it in options_of(role))


@pytest.mark.parametrize("role", ROLES)
def test_the_readmes_example_uses_the_role_with_its_real_options(role):
    (example,) = re.findall(r"(?s)```yaml(.*?)```", readme_of(role))
    ((call,),) = (play["roles"] for play in yaml.safe_load(example))
    assert call.pop("role") == role
    given = set(call.get("vars", call))
    assert given <= {name for it in (role, "kluster_runtime") for name, _ in options_of(it)}
    main = entry_points(role)["main"]["options"]
    assert given >= {name for name, it in main.items() if it.get("required")}


@pytest.mark.parametrize("role", ROLES)
def test_the_readme_names_only_what_exists_and_every_entry_point(role):
    text, folder = readme_of(role), ROOT / "roles" / role
    code = "".join(it.read_text() for it in ROOT.glob("roles/*/*/*.yml"))
    names = re.findall(r"`(kluster_\w+)`", text)
    assert [it for it in names if not re.search(rf"\b{it}:", code) and it not in ROLES] == []
    listed = set(re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\|.*?\|", text)))) - {
        "tasks_from"
    }
    assert listed | {"main"} >= set(entry_points(role))
    assert listed <= {it.stem for it in folder.glob("tasks/*.yml")}
    assert all((folder / it).exists() for it in re.findall(r"\]\(([^)#]+)", text))


@pytest.mark.parametrize("name", MODULES)
def test_a_module_documents_the_options_that_it_takes(name, monkeypatch):
    def stop(argument_spec, **others):
        raise SystemExit(argument_spec)

    module = importlib.import_module(f"plugins.modules.{name}")
    monkeypatch.setattr(module, "AnsibleModule", stop)
    with pytest.raises(SystemExit) as taken:
        module.main()

    def facts(options):
        keys = "default", "required", "choices"
        return {name: [it.get(key) for key in keys] for name, it in options.items()}

    assert facts(yaml.safe_load(module.DOCUMENTATION)["options"]) == facts(taken.value.code)
