"""An entry of `profiles:`."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from agentpier.config.section import (
    AnyCase,
    Count,
    FilePath,
    HttpUrl,
    Names,
    OneOrMany,
    ProviderName,
    Regex,
    RunnerName,
    Seconds,
    Section,
    WireName,
    lower_case,
    shorthand,
)


def _switch(value: object) -> object:
    return {"true": "on", "false": "off"}.get(str(value).lower()) or lower_case(value)


class PromptBlock(Section):
    """Text, a file's text, or a Python function of the run's context (`prompts.py:name`)."""

    text: str | None = None
    file: FilePath | None = None
    python: FilePath | None = None

    @model_validator(mode="after")
    def _check_one(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("give one of `text`, `file` and `python`")
        return self


class ToolRule(Section):
    """The tools that fit a pattern and have all of the annotations that are given."""

    tool: str = "*"
    read_only: bool | None = None
    destructive: bool | None = None
    idempotent: bool | None = None
    open_world: bool | None = None

    @model_validator(mode="after")
    def _check_subject(self) -> Self:
        if self.model_fields_set.isdisjoint(ToolRule.model_fields):
            raise ValueError("give `tool`, or an annotation such as `read_only: false`")
        return self


class DenyRule(ToolRule):
    """Refuses a tool; with `matches`, only when an argument matches that regular expression."""

    argument: str | None = None
    matches: Regex | None = None

    @model_validator(mode="after")
    def _check_pair(self) -> Self:
        if self.argument is not None and self.matches is None:
            raise ValueError("`argument` needs `matches`")
        return self


class Deployment(Section):
    model: Annotated[str, Field(min_length=1)]
    weight: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1
    """Its share of new conversations. With 0, it serves only when the others fail."""


class Profile(Section):
    model: str | None = None
    models: Annotated[tuple[Annotated[Deployment, shorthand("model")], ...], OneOrMany] = ()
    provider: ProviderName | None = None
    wire: WireName | None = None
    base_url: HttpUrl | None = None
    api_key: str | None = None
    runner: RunnerName | None = None
    description: str | None = None
    fallbacks: Names = ()
    system_prompt: Annotated[tuple[Annotated[PromptBlock, shorthand("text")], ...], OneOrMany] = ()
    params: dict[str, Any] = {}
    tools: Names = ()
    deny: Annotated[tuple[Annotated[DenyRule, shorthand("tool")], ...], OneOrMany] = ()
    approve: Annotated[tuple[Annotated[ToolRule, shorthand("tool")], ...], OneOrMany] = ()
    rate_limits: dict[str, Count] = {}
    """Calls a minute for each tool that a pattern matches."""
    client_tools: bool = True
    tool_search: Annotated[Literal["auto", "on", "off"], BeforeValidator(_switch)] = "auto"
    tool_search_model: str | None = None
    code_mode: bool = False
    status_updates: bool = False
    on_disconnect: Annotated[Literal["cancel", "continue"], AnyCase] = "cancel"
    show_tools: bool = False
    compaction: Annotated[Literal["auto", "off"], AnyCase] = "auto"
    max_turns: Count = 50
    max_repeats: Annotated[int, Field(ge=2)] = 20
    token_budget: Count | None = None
    max_result_chars: Count = 100_000
    turn_timeout: Seconds = 600
    tool_timeout: Seconds = 60
    approval_timeout: Seconds = 120
    """Unless it is given, a detached run waits for a day."""

    @model_validator(mode="after")
    def _check_models(self) -> Self:
        if self.model and self.models:
            raise ValueError("give either `model` or `models`")
        return self
