"""Sorts and checks the keyword arguments of `create_runner`, a conversation and a run."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from agentpier.config.profile import Profile, PromptBlock
from agentpier.core.context import Runner
from agentpier.core.errors import InvalidArgument, InvalidRequest
from agentpier.core.messages import Json
from agentpier.core.models import Model
from agentpier.formats.chat.client_schema import ChatRequest, Tuning
from agentpier.formats.chat.quirks import OPENAI_FIELDS
from agentpier.formats.codec import validate
from agentpier.tools.gates import GateFunction
from agentpier.tools.prompts import PromptFunction

Function = Callable[..., Any]
Block = PromptBlock | PromptFunction

_PASSED_ON = {
    *OPENAI_FIELDS, "audio", "context_management", "modalities", "moderation", "prediction",
    "truncation",
}  # fmt: skip
REQUEST_FIELDS = frozenset({*ChatRequest.__struct_fields__, *_PASSED_ON}) - {"messages"}
_ADDRESS = ("provider", "base_url", "api_key", "wire")
_MODEL_PARTS = ("provider", "info", "retries", "complete")
_ADDED_UP = ("tools", "deny", "approve", "params", "rate_limits")
_OTHER_WORDS = {
    "system": "system_prompt", "instructions": "system_prompt", "timeout": "turn_timeout",
    "extra_body": "params", "model_id": "model", "tier": "model",
}  # fmt: skip


@dataclass(frozen=True)
class Arguments:
    """What one caller has asked for. A profile holds only data, so objects are kept beside it."""

    profile: Json = field(default_factory=dict)
    """The keys of a profile that were given, already checked."""
    request: Json = field(default_factory=dict)
    """The fields of a chat completion."""
    name: str | None = None
    """The model or profile that is asked for, where that is not `auto`."""
    default: str | Model | None = None
    """What stands behind `auto`, in place of what the settings say."""
    cause: str | None = None
    """Which argument chose the model, in words."""
    runner: Runner | None = None
    fallbacks: Sequence[str | Model] | None = None
    functions: Sequence[Function] = ()
    gates: Sequence[GateFunction] = ()
    prompt: Sequence[Block] | None = None

    @classmethod
    def read(cls, given: Mapping[str, Any], others: Sequence[str] = ()) -> Self:
        """`others` are the arguments that the caller has taken for itself, for a hint."""
        known = {*Profile.model_fields, *REQUEST_FIELDS, "gates"}
        if unknown := [name for name in given if name not in known]:
            raise _unknown(unknown[0], [*known, *others])
        left = {name: value for name, value in given.items() if value is not None}
        model, prompt = checked_model(left.pop("model", None)), left.pop("system_prompt", None)
        runner = None if isinstance(left.get("runner"), str) else left.pop("runner", None)
        gates, fallbacks = _listed(left.pop("gates", ())), left.pop("fallbacks", None)
        if not all(map(callable, gates)):
            raise _invalid("gates", "each is a function of the call")
        if model and "models" in left:
            raise _invalid("models", "give either `model` or `models`")
        if fallbacks is not None:
            fallbacks = [checked_model(each, "fallbacks") for each in _listed(fallbacks) if each]
        patterns, functions, definitions = _sorted_tools(left.pop("tools", ()))
        fields = {name: left.pop(name) for name in [*left] if name in Profile.model_fields}
        _check_tuning(left, fields.get("params"))
        return cls(
            profile=checked(Profile, fields | ({"tools": patterns} if patterns else {})),
            request=left | ({"tools": definitions} if definitions else {}),
            name=model if isinstance(model, str) else None,
            default=None if isinstance(model, str) else model,
            cause=model and cause_of("the argument `model`", model),
            runner=checked_runner(runner),
            fallbacks=fallbacks,
            functions=functions,
            gates=gates,
            prompt=None if prompt is None else [_block(each) for each in _listed(prompt)],
        )

    def then(self, later: "Arguments") -> "Arguments":
        """These, with `later` on top. No tool, rule or gate is lost on the way."""
        earlier = self
        if later.default or "models" in later.profile:
            earlier = replace(earlier, name=None, cause=None)
        if later.name or later.default:
            earlier = earlier.without("models")
        if later.default and not isinstance(later.default, str):
            earlier = earlier.without_address()
        return Arguments(
            profile=layered(earlier.profile, later.profile),
            request=earlier.request | later.request,
            name=later.name or earlier.name,
            default=later.default or earlier.default,
            cause=later.cause or earlier.cause,
            runner=later.runner or (None if "runner" in later.profile else earlier.runner),
            fallbacks=earlier.fallbacks if later.fallbacks is None else later.fallbacks,
            functions=[*earlier.functions, *later.functions],
            gates=[*earlier.gates, *later.gates],
            prompt=earlier.prompt if later.prompt is None else later.prompt,
        )

    def without(self, *keys: str) -> Self:
        return replace(self, profile={k: v for k, v in self.profile.items() if k not in keys})

    def without_address(self) -> Self:
        return self.without(*_ADDRESS, "models")


def layered(earlier: Json, later: Json) -> Json:
    """A profile's keys. A key for one address is never carried over to another."""
    if "provider" in later or "base_url" in later:
        earlier = {key: value for key, value in earlier.items() if key not in _ADDRESS}
    added = {
        key: earlier[key] | value if isinstance(value, dict) else earlier[key] + value
        for key, value in later.items()
        if key in _ADDED_UP and key in earlier
    }
    return earlier | later | added


def checked(schema: type[BaseModel], given: Json) -> Json:
    """The values as `schema` makes them. An error never quotes one, since it may be a key."""
    try:
        made = schema(**given) if given else None
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0]) if problem["loc"] else next(iter(given))
        raise _invalid(name, problem["msg"].removeprefix("Value error, ")) from None
    return {name: getattr(made, name) for name in given}


def checked_model(model: Any, argument: str = "model") -> Any:
    if model is None or isinstance(model, str):
        return model or None
    _refuse_class(model, argument)
    if lacking := [part for part in _MODEL_PARTS if not hasattr(model, part)]:
        kind = type(model).__name__
        raise _invalid(argument, f"a model is a name or a `Model`, and {kind} lacks `{lacking[0]}`")
    return model


def checked_runner(runner: Any) -> Any:
    _refuse_class(runner, "runner")
    if not (runner is None or isinstance(runner, str) or hasattr(runner, "run")):
        raise _invalid("runner", f"{type(runner).__name__} has no method `run`")
    return runner


def cause_of(source: str, model: str | Model) -> str:
    if isinstance(model, str):
        return f"{source} is `{model}`"
    return f"{source} is the object `{model.info.name}`"


def _check_tuning(request: Json, params: object) -> None:
    try:
        validate(request, Tuning)
        validate(params or {}, Tuning, "params")
    except InvalidRequest as error:
        raise InvalidArgument(error.message, param=error.param) from None


def _sorted_tools(tools: Any) -> tuple[list[str], list[Function], list[Json]]:
    """Patterns for the server's tools, functions to run, and definitions for the caller to run."""
    items = ["*"] * tools if isinstance(tools, bool) else _listed(tools)
    for item in items:
        if not (isinstance(item, (str, dict)) or callable(item)):
            expected = "a function, a pattern such as `files.*`, or a tool's definition"
            raise _invalid("tools", f"each is {expected}, and not {type(item).__name__}")
    return (
        [item for item in items if isinstance(item, str)],
        [item for item in items if callable(item)],
        [item for item in items if isinstance(item, dict)],
    )


def _block(block: Any) -> Block:
    if callable(block):
        function: PromptFunction = block
        return function
    found: PromptBlock = checked(Profile, {"system_prompt": block})["system_prompt"][0]
    if found.python:  # The file tools guard only the code that the config names.
        raise _invalid("system_prompt", "pass the function itself, and not its file")
    return found


def _listed(value: Any) -> list[Any]:
    is_many = hasattr(value, "__iter__") and not isinstance(value, (str, bytes, dict, BaseModel))
    return [*value] if is_many else [value]


def _refuse_class(value: object, argument: str) -> None:
    if isinstance(value, type):
        raise _invalid(argument, f"it takes an object, such as {value.__name__}(), not a class")


def _invalid(name: str, problem: str) -> InvalidArgument:
    return InvalidArgument(f"Invalid `{name}`: {problem}.", param=name)


def _unknown(name: str, known: Sequence[str]) -> InvalidArgument:
    near = [_OTHER_WORDS[name]] if name in _OTHER_WORDS else difflib.get_close_matches(name, known)
    hint = f"Did you mean `{near[0]}`?" if near else "A provider's own field goes in `params`."
    return InvalidArgument(f"There is no argument `{name}` here. {hint}", param=name)
