import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from parsers import PARSERS

EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3)), max_size=4)


@pytest.mark.parametrize("parser", PARSERS)
@settings(max_examples=150)
@given(seed=st.integers(0, 2), edits=EDITS)
def test_a_changed_input_is_read_or_refused(parser, seed, edits):
    parse, seeds = PARSERS[parser]
    data = bytearray(seeds[seed % len(seeds)])
    for share, removed, added in edits:
        at = int(share * len(data))
        data[at : at + removed] = added
    parse(bytes(data))
