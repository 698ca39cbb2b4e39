"""Damaged upstream answers: sound JSON with some values swapped for anything at all."""

from hypothesis import strategies as st

ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3)
    ),
    max_leaves=4,
)


@st.composite
def damaged(draw, value):
    """`value` with one value in it, at any depth, replaced."""
    keys = list(value) if type(value) is dict else range(len(value)) if type(value) is list else ()
    if not keys or draw(st.integers(0, 7)) == 7:
        return draw(ANY_JSON)
    key, copy = draw(st.sampled_from(keys)), value.copy()
    copy[key] = draw(damaged(value[key]))
    return copy
