import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftbook.durations import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("30m", 1800), ("2h", 7200), ("1h30m", 5400), (" 1H 30M ", 5400), ("0.5s", 0.5)]
)
def test_parse(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "30", 30, "m", "-5m", "1,5h", "1d", "5 minutes", "0s", "73h", "1e3s", None])
def test_what_is_not_a_duration_is_refused(text):
    with pytest.raises(ValueError, match=r"not a duration|more than zero"):
        parse_duration(text)


@given(st.integers(1, 72 * 3600))
def test_what_is_printed_can_be_typed(seconds):
    assert parse_duration(format_duration(seconds)) == seconds
