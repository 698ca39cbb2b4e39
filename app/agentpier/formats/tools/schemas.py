"""Repairs a JSON schema for a vendor. It never refuses a value that the original allowed."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from agentpier.core.messages import Json
from agentpier.formats.codec import encode
from agentpier.formats.tools.names import alias
from agentpier.formats.tools.rules import SchemaRules

MAX_DEPTH = 64
_MAX_GROWTH = 4
"""How many times its own size a schema may copy from the targets of its references."""

_CHOICES = ("anyOf", "oneOf", "allOf")
_NOT_AT_THE_TOP = ("not", "enum", "const")
_NAMED = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
_LISTED = frozenset({*_CHOICES, "prefixItems"})
_SINGLE = frozenset({
    "items", "additionalProperties", "additionalItems", "unevaluatedProperties",
    "unevaluatedItems", "propertyNames", "contains", "not", "if", "then", "else",
})  # fmt: skip
_NUMBERS = (
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength",
    "maxLength", "minItems", "maxItems", "minProperties", "maxProperties",
)  # fmt: skip
_SHAPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(_NUMBERS, (int, float)),
    **dict.fromkeys(_NAMED, (dict,)),
    **dict.fromkeys((*_LISTED, "enum", "examples", "required"), (list,)),
    **dict.fromkeys(
        ("title", "description", "format", "pattern", "$ref", "$id", "$schema"), (str,)
    ),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), (bool,)),
    **dict.fromkeys(_SINGLE, (dict, bool, str)),
}
_JSON_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_TYPES = {name: name for name in _JSON_TYPES} | {
    "dict": "object", "list": "array", "str": "string", "float": "number", "int": "integer",
    "bool": "boolean",
}  # fmt: skip
_PLAIN_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_JAVASCRIPT_ONLY = re.compile(r"\\[pPu]\{|\\k<|\(\?<[A-Za-z_]|\[\^\]")


class Unusable(ValueError):
    """Its message completes the sentence "Its schema …"."""


class Repaired(Struct):
    schema: Json
    keys: dict[str, str]
    """The alias of each property that was renamed."""
    is_looser: bool
    """A constraint could only be described to the model."""


def repair(schema: Json, rules: SchemaRules, *, is_tool: bool = True) -> Repaired:
    """A schema that needs nothing comes back as the same object."""
    work = _Repair(schema, rules)
    root = work.copy(schema, 0)
    if is_tool:
        root = work.as_arguments(root)
    work.mend_references(root)
    return Repaired(schema if root == schema else root, work.keys, work.is_looser)


def subschemas(schema: Json) -> Iterator[Json]:
    """The schemas directly inside one. A property that is named like a keyword is not misread."""
    for keyword, value in schema.items():
        if keyword in _NAMED and type(value) is dict:
            yield from (child for child in value.values() if type(child) is dict)
        elif keyword in _LISTED and type(value) is list:
            yield from (child for child in value if type(child) is dict)
        elif keyword in _SINGLE and type(value) is dict:
            yield value


def follow(root: Json, ref: str) -> Json | None:
    """What a reference within `root` points to."""
    node: Any = root if ref == "#" or ref.startswith("#/") else None
    for step in ref.split("/", MAX_DEPTH * 2)[1:]:
        name = step.replace("~1", "/").replace("~0", "~")
        try:
            if isinstance(node, list):
                node = node[int(name)]
            else:
                node = node[name if name in node else unquote(name)]
        except (LookupError, TypeError, ValueError):
            return None
    return node if isinstance(node, dict) else None


def has_type(schema: Json, name: str) -> bool:
    kind = schema.get("type")
    return kind == name or (type(kind) is list and name in kind)


def describe(schema: Json, constraints: Json) -> None:
    """Tell the model in words what the vendor would refuse as keywords."""
    note = f"Must also satisfy {encode(constraints).decode()}"
    schema["description"] = f"{schema.get('description', '')}\n{note}".lstrip()


class _Repair:
    def __init__(self, original: Json, rules: SchemaRules) -> None:
        self.keys: dict[str, str] = {}
        self.is_looser = False
        self._original = original
        self._rules = rules
        self._referring: list[Json] = []
        self._room: int | None = None

    def copy(self, schema: Json, depth: int) -> Json:
        if depth > MAX_DEPTH:
            raise Unusable(f"is nested more than {MAX_DEPTH} levels deep")
        node: Json = {}
        for keyword, value in _modern(schema).items():
            if keyword in _SHAPES and type(value) not in _SHAPES[keyword]:
                continue
            if keyword in _NAMED:
                node[keyword] = {name: self._child(each, depth) for name, each in value.items()}
            elif keyword in _SINGLE:
                node[keyword] = self._child(value, depth)
            elif keyword in _LISTED:
                if value:
                    node[keyword] = [self._child(each, depth) for each in value]
            elif keyword == "type":
                if kind := _known_type(value):
                    node[keyword] = kind
            elif keyword == "required":
                node[keyword] = list({name: None for name in value if type(name) is str})
            elif keyword != "enum" or value:
                node[keyword] = value
        self._apply_rules(node, is_top=not depth)
        if "$ref" in node:
            self._referring.append(node)
        return node

    def as_arguments(self, root: Json) -> Json:
        """Every vendor takes a call's arguments as one object."""
        if "$ref" in root or self._rules.plain_root or "type" not in root:
            root = self._merged(root, ("#",))
            if constraints := {key: root.pop(key) for key in _NOT_AT_THE_TOP if key in root}:
                self._loosen(root, constraints)
        if "type" in root and not has_type(root, "object"):
            raise Unusable("does not describe an object")
        root["type"] = "object"
        if self._rules.root_properties:
            root.setdefault("properties", {})
        return root

    def mend_references(self, root: Json) -> None:
        """A target that has moved is copied to `$defs`. One that never existed allows anything."""
        moved: dict[str, str] = {}
        for node in self._referring:  # A copy may add to the list.
            ref = node.get("$ref")
            if ref is None or follow(root, ref) is not None or self._is_anchor(ref):
                continue
            if ref not in moved and (target := self._copy_of(ref)) is not None:
                moved[ref] = alias(ref.rpartition("/")[2], ref)
                root.setdefault("$defs", {})[moved[ref]] = target
            if ref in moved:
                node["$ref"] = f"#/$defs/{moved[ref]}"
            else:
                del node["$ref"]

    def _child(self, value: object, depth: int) -> Json | bool:
        if type(value) is bool:
            return value
        return self.copy(value if type(value) is dict else {"type": value}, depth + 1)

    def _apply_rules(self, node: Json, *, is_top: bool) -> None:
        rules = self._rules
        if rules.inner_properties and not is_top and has_type(node, "object"):
            node.setdefault("properties", {})
        if rules.array_items and has_type(node, "array"):
            node.setdefault("items", {})
        if rules.python_patterns and _JAVASCRIPT_ONLY.search(node.get("pattern", "")):
            self._loosen(node, {"pattern": node.pop("pattern")})
        if rules.plain_keys:
            if "properties" in node:
                node["properties"] = {self._key(k): v for k, v in node["properties"].items()}
            if "required" in node:
                node["required"] = list(map(self._key, node["required"]))

    def _key(self, name: str) -> str:
        return name if _PLAIN_KEY.fullmatch(name) else self.keys.setdefault(name, alias(name))

    def _merged(self, node: Json, inside: tuple[str, ...]) -> Json:
        """One object with the properties of all of `node`'s alternatives and parts."""
        if len(inside) > MAX_DEPTH:
            raise Unusable(f"is nested more than {MAX_DEPTH} levels deep")
        ref = node.pop("$ref", "#")
        if ref not in inside and (target := self._copy_of(ref)) is not None:
            target = self._merged(target, (*inside, ref))
            _absorb(node, [target], needs_all=True)
            node = target | node
        for keyword in _CHOICES:
            listed = [part for part in node.pop(keyword, ()) if type(part) is dict]
            parts = [self._merged(part, (*inside, keyword)) for part in listed]
            if not parts:
                continue
            objects = [part for part in parts if "type" not in part or has_type(part, "object")]
            if not objects:
                raise Unusable("does not describe an object")
            _absorb(node, objects, needs_all=keyword == "allOf")
            if keyword != "allOf" and len(objects) > 1:
                self._loosen(node, {keyword: list(map(_outline, objects))})
        return node

    def _copy_of(self, ref: str) -> Json | None:
        if (target := follow(self._original, ref)) is None:
            return None
        if self._room is None:
            self._room = _MAX_GROWTH * len(encode(self._original))
        self._room -= len(encode(target))
        if self._room < 0:
            raise Unusable("grows too large when its references are written out")
        return self.copy(target, 1)

    def _is_anchor(self, ref: str) -> bool:
        return ref.startswith("#") and not ref.startswith("#/")

    def _loosen(self, node: Json, constraints: Json) -> None:
        describe(node, constraints)
        self.is_looser = True


def _modern(schema: Json) -> Json:
    """`schema` without the forms of older drafts, which vendors refuse."""
    if type(schema.get("items")) is list:
        schema = schema | {"prefixItems": schema["items"], "items": schema.get("additionalItems")}
        schema.pop("additionalItems", None)
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if schema.get(flag) is True:
            schema = schema | {flag: schema.get(bound), bound: None}
    if type(properties := schema.get("properties")) is dict:
        marked = [k for k, v in properties.items() if type(v) is dict and v.get("required") is True]
        if marked:
            listed = schema.get("required")
            schema = schema | {"required": [*(listed if type(listed) is list else ()), *marked]}
    return schema


def _known_type(value: object) -> str | list[str] | None:
    if type(value) is not list:
        return _TYPES.get(value.lower()) if type(value) is str else None
    names = [_TYPES.get(name.lower(), "") if type(name) is str else "null" for name in value]
    return list(dict.fromkeys(names)) if all(names) else None


def _absorb(node: Json, parts: list[Json], *, needs_all: bool) -> None:
    """Give `node` the properties of `parts`, and require what they cannot do without."""
    forms: dict[str, dict[bytes, Any]] = {}
    for part in parts:
        for name, schema in part.get("properties", {}).items():
            forms.setdefault(name, {})[encode(schema)] = schema
    for name, found in forms.items():
        first, *others = found.values()
        schema = {"allOf" if needs_all else "anyOf": [first, *others]} if others else first
        node.setdefault("properties", {}).setdefault(name, schema)
    lists = [part.get("required", ()) for part in parts]
    shared = set(lists[0]).intersection(*lists)
    if names := [name for each in lists for name in each if needs_all or name in shared]:
        node["required"] = list(dict.fromkeys([*node.get("required", ()), *names]))
    if forms:
        node.pop("additionalProperties", None)


def _outline(part: Json) -> Json:
    """What tells one alternative from the others."""
    tags = {
        name: {key: schema[key]}
        for name, schema in part.get("properties", {}).items()
        for key in ("const", "enum")
        if type(schema) is dict and key in schema
    }
    return ({"properties": tags} if tags else {}) | {"required": part.get("required", [])}
