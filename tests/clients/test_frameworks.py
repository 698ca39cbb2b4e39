"""Agent frameworks, each on both of OpenAI's dialects."""

import json

import pytest

from tests.support.upstream import Call, Reply

either_dialect = pytest.mark.parametrize("dialect", ["chat", "responses"])


@pytest.mark.parametrize("dialect", ["chat", "responses", "chained responses"])
async def test_the_openai_agents_sdk(scene, installed, monkeypatch, dialect):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    agents = installed("agents")
    agents.set_tracing_disabled(True)
    kind = agents.OpenAIChatCompletionsModel if dialect == "chat" else agents.OpenAIResponsesModel
    agent = agents.Agent(
        name="Reporter",
        instructions="Be brief.",
        model=kind(scene.model, scene.gateway.openai),
        tools=[agents.function_tool(scene.weather)],
        output_type=scene.Report,
    )
    history, chain, reports = [], {}, []
    for question in scene.questions:
        asked = [*history, {"role": "user", "content": question}]
        result = agents.Runner.run_streamed(agent, asked, **chain)
        assert "raw_response_event" in [event.type async for event in result.stream_events()]
        reports.append(result.final_output)
        if dialect == "chained responses":
            chain = {"previous_response_id": result.last_response_id}
        else:
            history = result.to_input_list()
    scene.check(reports)


@pytest.mark.parametrize("history", ["resent", "chained", "nested"])
async def test_a_handoff_after_parallel_calls(stage, installed, history):
    agents = installed("agents")
    agents.set_tracing_disabled(True)
    model = agents.OpenAIResponsesModel(stage.model, stage.gateway.openai)
    agent = agents.Agent(
        name="Reporter",
        model=model,
        tools=[agents.function_tool(stage.weather)],
        handoffs=[agents.Agent(name="editor", model=model)],
    )
    calls = [Call("weather", {"city": city}) for city in ("Oslo", "Rome")]
    stage.fake.script(
        Reply("Looking.", [*calls, Call("add", {"a": 1, "b": 2})], "All at once."),
        Reply(calls=[Call("transfer_to_editor")], reasoning="Over to them."),
        Reply("Cold."),
    )
    result = agents.Runner.run_streamed(
        agent,
        "Check Oslo and Rome.",
        auto_previous_response_id=history == "chained",
        # The next agent then gets the conversation as one message from the assistant.
        run_config=agents.RunConfig(nest_handoff_history=history == "nested"),
    )
    async for _ in result.stream_events():
        pass
    assert (result.last_agent.name, result.final_output) == ("editor", "Cold.")
    sent = json.dumps(stage.fake.last)
    assert (sent.count("Snow in Oslo"), sent.count("Snow in Rome")) == (1, 1)
    # Anthropic binds thinking to the tools, which a handoff changes. We then resend without it.
    stage.fake.refusals[:] = [text for text in stage.fake.refusals if "`signature`" not in text]


# The SDK warns of its own `parsed` field whenever a parsed message is serialised.
@pytest.mark.filterwarnings("ignore:(?s)Pydantic serializer warnings.*field_name='parsed'")
@either_dialect
async def test_langchain(scene, installed, monkeypatch, dialect):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    weather = installed("langchain_core.tools").tool(scene.weather)
    chat = installed("langchain_openai").ChatOpenAI(
        model=scene.model,
        base_url=scene.base_url,
        api_key="any",
        use_responses_api=dialect == "responses",
    )
    model = chat.bind_tools([weather], response_format=scene.Report, strict=True)
    history, reports = [], []

    async def send():
        first, *rest = [chunk async for chunk in model.astream(history)]
        history.append(first + rest)
        return history[-1]

    async with chat.root_async_client:
        for question in scene.questions:
            history.append(("user", question))
            while (message := await send()).tool_calls:
                history += [weather.invoke(call) for call in message.tool_calls]
            reports.append(scene.Report.model_validate_json(message.text))
    scene.check(reports)


@either_dialect
async def test_pydantic_ai(scene, installed, dialect):
    models = installed("pydantic_ai.models.openai")
    provider = installed("pydantic_ai.providers.openai").OpenAIProvider(
        openai_client=scene.gateway.openai
    )
    kind = models.OpenAIChatModel if dialect == "chat" else models.OpenAIResponsesModel
    agent = installed("pydantic_ai").Agent(
        kind(scene.model, provider=provider), tools=[scene.weather], output_type=scene.Report
    )
    agent.instrument = False
    history, reports = [], []
    for question in scene.questions:
        async with agent.run_stream(question, message_history=history) as result:
            reports.append(await result.get_output())
        history = result.all_messages()
    scene.check(reports)
