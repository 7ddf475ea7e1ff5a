"""Puts Kluster's entries into the lists of a Prometheus config, and keeps every other byte.

Reads {"config": BASE64, "entries": {KEY: ITEM}}, and prints the new config in Base64 if it differs.
Prometheus before 2.43 cannot take scrape jobs from a file of their own.
"""

import base64
import json
import re
import sys
import textwrap
from typing import Any

import yaml

BEGIN, END = "# BEGIN kluster_monitoring", "# END kluster_monitoring"
IN_BRACKETS = re.compile(rf"(?<=\[) {BEGIN}\r?\n.*?{END}\r?\n  ", re.S)
IN_LINES = re.compile(rf"^ *{BEGIN}\r?\n.*?{END}(\r?\n|\Z)", re.S | re.M)


def edit(text: str, entries: dict[str, Any]) -> str:
    bom = "\ufeff" * text.startswith("\ufeff")
    text = IN_LINES.sub("", IN_BRACKETS.sub("", text.removeprefix(bom)))
    for key, item in entries.items():
        before = yaml.safe_load(text) or {}
        others = (before.get(key) or []) if isinstance(before, dict) else None
        if not isinstance(others, list):
            raise ValueError(f"it is no mapping with a list under {key}")
        if isinstance(item, dict) and item["job_name"] in map(job_name, others):
            raise ValueError(f"it has a job {item['job_name']} of its own; remove or rename that")
        text = insert(text, key, item)
        if not means(text, before | {key: [item, *others]}):
            raise ValueError(
                f"nothing can be added to {key} as it is written; make it a plain list"
            )
    return bom + text


def job_name(job: object) -> object:
    return job.get("job_name") if isinstance(job, dict) else None


def means(text: str, wanted: object) -> bool:
    try:
        return yaml.safe_load(text) == wanted
    except yaml.YAMLError:
        return False


def insert(text: str, key: str, item: object) -> str:
    """As the first of its list: where a list starts is plain, and where it ends is not."""
    root = yaml.compose(text)
    name, value = next(
        (it for it in (root.value if root else ()) if it[0].value == key), [None] * 2
    )
    listed = isinstance(value, yaml.SequenceNode)
    if listed and value.flow_style:
        at = text.index("[", value.start_mark.index) + 1
        new = f" {BEGIN}\n  {json.dumps(item)},\n  {END}\n  "
    else:
        text += "" if text.endswith("\n") or not text else "\n"
        body = yaml.safe_dump([item] if name else {key: [item]}, sort_keys=False)
        at = text.index("\n", name.end_mark.index) + 1 if name else len(text)
        dash = re.search(r"^( *)-\s", text[at:], re.M) if listed else None
        new = textwrap.indent(f"{BEGIN}\n{body}{END}\n", dash[1] if dash else "  " * bool(name))
    return text[:at] + new.replace("\n", "\r\n" if "\r\n" in text else "\n") + text[at:]


if __name__ == "__main__":
    request = json.load(sys.stdin)
    try:
        old = base64.b64decode(request["config"]).decode()
        new = edit(old, request["entries"])
    except yaml.MarkedYAMLError as error:  # Its own message would quote the config.
        sys.exit(f"it is not YAML: {error.problem}, in line {error.problem_mark.line + 1}")
    except (ValueError, yaml.YAMLError) as error:
        sys.exit(str(error))
    if new != old:
        print(base64.b64encode((new or "\n").encode()).decode())
