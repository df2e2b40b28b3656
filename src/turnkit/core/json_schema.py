"""Rewrite JSON Schemas into the forms that model APIs take."""

from collections.abc import Callable
from itertools import count
from typing import Any

from turnkit.core.value import to_json

Schema = dict[str, Any]

_DEFS = "#/$defs/"
_ONE = ("items", "additionalProperties", "propertyNames", "contains", "not")
_LISTED = ("anyOf", "oneOf", "allOf", "prefixItems")
_NAMED = ("properties", "patternProperties", "$defs")
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}

_STRICT_KEYWORDS = frozenset(
    {"type", "description", "enum", "anyOf", "$ref", "$defs", "items", "minItems", "maxItems"}
    | {"properties", "required", "additionalProperties"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
)
_STRICT_FORMATS = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)


def _mapped(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """A copy of `schema` with `change` applied to the schemas directly inside it."""
    copy = dict(schema)
    for key, value in schema.items():
        if key in _ONE and isinstance(value, dict):
            copy[key] = change(value)
        elif key in _LISTED:
            copy[key] = [change(item) for item in value]
        elif key in _NAMED:
            copy[key] = {name: change(item) for name, item in value.items()}
    return copy


def self_contained(schema: Schema) -> Schema:
    """Gather nested `$defs` at a root that is no `$ref`, and drop what tells a model nothing."""
    sources: dict[str, Schema] = {}
    defs: dict[str, Schema] = {}
    used: set[str] = set()

    def gather(node: Schema, names: dict[str, str]) -> Schema:
        node = {key: value for key, value in node.items() if key not in ("title", "discriminator")}
        if local := node.pop("$defs", None):
            # Two types can share a name. The later one and its neighbours then get a suffix.
            suffixes = (f"_{n}" if n > 1 else "" for n in count(1))
            suffix = next(
                suffix
                for suffix in suffixes
                if all(sources.get(name + suffix, body) == body for name, body in local.items())
            )
            names = names | {name: name + suffix for name in local}
            sources.update({names[name]: body for name, body in local.items()})
            defs.update({names[name]: gather(body, names) for name, body in local.items()})
        if "$ref" in node:
            name = node["$ref"].removeprefix(_DEFS)
            node["$ref"] = _DEFS + names[name] if name in names else node["$ref"]
        if "enum" in node and len(types := {type(value) for value in node["enum"]}) == 1:
            node.setdefault("type", _JSON_TYPES.get(types.pop(), "object"))
        return _mapped(node, lambda child: gather(child, names))

    def mark(node: Schema) -> Schema:
        name = node.get("$ref", "").removeprefix(_DEFS)
        if name in defs and name not in used:
            used.add(name)
            mark(defs[name])
        return _mapped(node, mark)

    root = gather(schema, {})
    if "$ref" in root:
        root = defs[root.pop("$ref").removeprefix(_DEFS)] | root
    root = mark(root)
    if used:
        root["$defs"] = {name: body for name, body in defs.items() if name in used}
    return root


def object_schema(properties: dict[str, Schema], required: list[str]) -> Schema:
    """A self-contained schema for an object with these properties and no others."""
    closed = {"required": required, "additionalProperties": False}
    return self_contained({"type": "object", "properties": properties, **closed})


class _NotStrict(Exception):
    pass


def strict(schema: Schema) -> Schema | None:
    """OpenAI's strict form, or None if it has none: open mappings, tuples, values of any type."""
    try:
        return _strict(schema)
    except _NotStrict:
        return None


def _strict(schema: Schema) -> Schema:
    node = _mapped(schema, _strict)
    node.pop("default", None)
    if "oneOf" in node:
        node["anyOf"] = node.pop("oneOf")
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if node.keys() & {"allOf", "not", "prefixItems"} or not node.keys() & {"type", "anyOf", "$ref"}:
        raise _NotStrict
    if node.get("type") == "array" and "items" not in node:
        raise _NotStrict
    if node.get("type") == "object":
        if "properties" not in node or node.get("additionalProperties"):
            raise _NotStrict
        node |= {"required": list(node["properties"]), "additionalProperties": False}
    # Other constraints become prose. They are still checked when the answer is parsed.
    allowed = _STRICT_KEYWORDS | ({"format"} if node.get("format") in _STRICT_FORMATS else set())
    if rest := {key: node.pop(key) for key in list(node) if key not in allowed}:
        node["description"] = f"{node.get('description', '')} {to_json(rest)}".lstrip()
    if "$ref" in node and len(node) > 1:  # A reference may have no siblings.
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    return node
