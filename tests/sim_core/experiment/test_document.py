import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim_core.errors import InputError
from sim_core.experiment.document import parse, read_document

TEXT = st.text(st.characters(codec="utf-8"))
DATA = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT.filter(lambda k: not k.isdigit()), inner),
    max_leaves=15,
)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("4e-6", 4e-6),
        ("010", 10),
        ("[NO, YES, on, off]", ["NO", "YES", "on", "off"]),
        ("2026-01-01", "2026-01-01"),
        ("1:30", "1:30"),
        ("1_000", "1_000"),
        ("'5'", "5"),
        ("!!str 5", "5"),
        ("{1: a, true: b}", {"1": "a", "true": "b"}),
        (
            "[&a {x: 1, y: 2}, {y: 3, <<: *a}, {<<: *a, x: 4}]",
            [{"x": 1, "y": 2}, {"x": 1, "y": 3}, {"x": 4, "y": 2}],
        ),
    ],
)
def test_values_mean_what_yaml_1_2_says(text, value):
    assert parse(f"key: {text}", "f").value == {"key": value}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "f:3: the key 'a' is given twice, here and on line 1"),
        ("a:\n\tb: 1", "f:2: 'b' is indented with a tab"),
        ("a: {b: 1,6}", "f:1: b: 1,6 has a decimal comma"),
        ("a: 1\n---\nb: 2", "f:3: a second document"),
        ("a: !!python/object:os.system x", "f:1: the tag"),
        ("a: &x [*x]", "f:1: \\*x names no anchor"),
        ("a:\u00a01\nb: 2", "f:1: a no-break space"),
        ("```yaml\na: 1\n```", "f:1: this line is a Markdown fence"),
        ('{\n// note\n"a": 1}', "f:2: a comment starts with #"),
        ("a: .nan", "f:1: '.nan' is not a finite number"),
        ("a: 1\nb: [1", "f:2: this is not valid YAML"),
        ("a: {{ step }}", "f:1: .* needs quotes"),
        ("a: " + "[" * 10_000 + "]" * 10_000, "limit of 40 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "40 levels"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
            "limit of 500,000 values",
        ),
        (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 1000}]", "20,000,000 characters"),
        ("#" * 1_000_001, "limit of 1,000,000 bytes"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_that_could_be_misread_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_document(text.encode(), "f")


@given(
    DATA,
    st.sampled_from([None, 2, "\t"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
def test_json_is_read_as_json_is(data, indent, encoding, ascii_only):
    text = json.dumps({"key": data}, indent=indent, ensure_ascii=ascii_only).replace("\n", "\r\n")
    assert repr(read_document(text.encode(encoding), "f").value) == repr({"key": data})


PIECES = [*"[]{}:,-?&*!|>'\"#%\\\t\n ", "a", "1", "<<", ": ", "- ", "---", "\x00", "%YAML 1.3\n"]


@given(st.binary() | st.lists(st.sampled_from(PIECES)).map(lambda parts: "".join(parts).encode()))
def test_any_bytes_give_plain_data_or_a_message(content):
    with contextlib.suppress(InputError):
        value = read_document(content, "f").value
        assert json.loads(json.dumps(value, allow_nan=False)) == value
