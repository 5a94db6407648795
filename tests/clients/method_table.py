"""Usage: method_table.py [--pbs] SCHEMA_JSON...

Holds a method table against its product's schemas: it has a row for every method and for nothing else,
its columns name only parameters that the method has, and no parameter that looks like a secret is left out.
"""

import fnmatch
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from programs import REPOSITORY, Json

TABLES = {"pve": "server/src/pve/methods/table.txt", "pbs": "server/src/pbs/table.txt"}
LOOKS_SECRET = re.compile(r"password|secret|^token$|keyring|(client|hmac|encryption|access)[-_]key")
# A switch, and the name of a key, although they are named like secrets.
NOT_SECRET = {"generate-password", "active-encryption-key"}

Columns = dict[str, list[str]]


def methods_in(nodes: list[Json]) -> Iterator[tuple[str, set[str]]]:
    for node in nodes:
        for verb, method in node.get("info", {}).items():
            yield f"{verb} {node['path']}", set(method.get("parameters", {}).get("properties", {}))
        yield from methods_in(node.get("children", []))


def rows(product: str) -> Iterator[tuple[str, Columns]]:
    for line in (REPOSITORY / TABLES[product]).read_text().splitlines():
        if line and not line.startswith("#"):
            verb, path, _, *columns = line.split(" ")
            named = (column.split(":", 1) for column in columns)
            yield f"{verb} {path}", {name: items.split(",") for name, items in named}


def parameters_named_in(columns: Columns) -> set[str]:
    selective = ",".join(item for name in ("reach", "tool", "also") for item in columns.get(name, []))
    conditions = columns.get("raised", []) + re.findall(r"\((.*?)\)", selective)
    tests = (test for condition in conditions for test in condition.split("&"))
    tested = {re.split("!?=", test.removeprefix("!"))[0] for test in tests}
    listed = columns.get("secret", []) + columns.get("takes", [])
    named = tested | set(listed) | set(re.findall(r"\{(.*?)\}", selective))
    return named - set(columns.get("declares", []))


def faults(table: dict[str, Columns], methods: dict[str, set[str]]) -> Iterator[str]:
    yield from (f"{method} has no row" for method in methods.keys() - table.keys())
    yield from (f"{method} is in no schema" for method in table.keys() - methods.keys())
    for method in table.keys() & methods.keys():
        for name in parameters_named_in(table[method]):
            if not fnmatch.filter(methods[method], name):
                yield f"{method} has no parameter `{name}`"
        for name in methods[method] - NOT_SECRET - set(table[method].get("secret", [])):
            if LOOKS_SECRET.search(name):
                yield f"{method} does not list `{name}` as a secret"


def main(product: str, schemas: list[str]) -> None:
    methods: dict[str, set[str]] = {}
    for schema in schemas:
        for method, parameters in methods_in(json.loads(Path(schema).read_text())):
            methods.setdefault(method, set()).update(parameters)
    found = sorted(faults(dict(rows(product)), methods))
    print(f"checked {len(methods)} methods; faults: {len(found)}")
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    files = [argument for argument in sys.argv[1:] if argument != "--pbs"]
    if not files:
        sys.exit(__doc__)
    main("pbs" if "--pbs" in sys.argv else "pve", files)
