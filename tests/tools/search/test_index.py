import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.request import Tool
from agentpier.tools.search.index import Index
from agentpier.tools.tool_list import ServerTool, ToolList

TOOLS = [
    Tool("getStories", "The front page."),
    Tool("transcript", "Subtitles of a YouTube video."),
    Tool("trains", "查询火车票"),
    Tool("plot", parameters={"properties": {"legend": {"description": "Caption"}, "odd": True}}),
    Tool("read", "Like read_file, but for reading a file slowly. Read file, read file."),
    Tool("read_file"),
]


def index_of(tools):
    return Index(ToolList([ServerTool("set", None, tool, True) for tool in tools]).items)


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("latest story", "getStories"),
        ("youtube", "transcript"),
        ("我要火车票", "trains"),
        ("CAPTIONS", "plot"),
        ("use `read_file`.", "read_file"),
        ("set.read", "read"),
    ],
)
def test_the_best_match_comes_first(query, best):
    assert next(index_of(TOOLS).search(query)) == best


def test_small_words_count_for_less_but_tell_tools_apart():
    tools = [Tool("turn_on"), Tool("turn_off"), Tool("about", "What is mine."), Tool("lamp_state")]
    assert next(index_of(tools).search("turn it off")) == "turn_off"
    assert next(index_of(tools).search("what is the lamp state")) == "lamp_state"


def test_of_equal_matches_the_basic_tool_comes_first():
    tools = [Tool("add_slide_transition_effect"), Tool("add_slide", "Transition effect.")]
    assert next(index_of(tools).search("slides")) == "add_slide"


@given(st.lists(st.tuples(st.text(max_size=9), st.text()), min_size=1, max_size=4), st.text())
def test_any_text_can_be_indexed_and_searched(tools, query):
    found = list(index_of(Tool(*tool) for tool in tools).search(query))
    assert len(found) == len(set(found)) <= len(tools)
