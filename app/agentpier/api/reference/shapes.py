"""Turns the short notation of shapes.yaml, which its first lines explain, into JSON Schema."""

from agentpier.core.messages import Json

REF = "#/components/schemas/{name}"
_PLAIN = {"string", "integer", "number", "boolean", "object", "null"}
_OPEN = "..."


def schema_of(notation: str) -> Json:
    """For a type such as `Key[] | null`."""
    if notation.startswith("("):
        return {"type": "array", "items": schema_of(notation[1:].removesuffix(")[]"))}
    choices = notation.split(" | ")
    if all(map(_is_literal, choices)):
        return {"type": "string", "enum": choices}
    if len(choices) > 1:
        return {"anyOf": [schema_of(choice) for choice in choices]}
    if notation.endswith("[]"):
        return {"type": "array", "items": schema_of(notation.removesuffix("[]"))}
    return {"type": notation} if notation in _PLAIN else {"$ref": REF.format(name=notation)}


def _is_literal(word: str) -> bool:
    return not (word[0].isupper() or word.removesuffix("[]") in _PLAIN)


def object_schema(shape: dict[str, str]) -> Json:
    fields = {name: text for name, text in shape.items() if name != _OPEN}
    schema: Json = {
        "type": "object",
        "properties": {name.removesuffix("?"): _field(text) for name, text in fields.items()},
        "required": [name for name in fields if not name.endswith("?")],
    }
    if _OPEN in shape:
        schema |= {"description": shape[_OPEN], "additionalProperties": True}
    return schema


def _field(text: str) -> Json:
    notation, _, description = text.partition(" -- ")
    return schema_of(notation) | ({"description": description} if description else {})
