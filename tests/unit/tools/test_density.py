import pytest

from tools.density import findings


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("a, b = 1, 2", "several assignments"),
        ("a = b = 0", "several assignments"),
        ("start(), wait()", "several statements"),
        ("a = 1 if b else 2 if c else 3", "nested conditional"),
        ("a = ['b'] * (c > 1)", "multiplication"),
        ("a = 'v' * tag.startswith('v')", "multiplication"),
        ("for a in () if b else c: pass", "condition hidden"),
        ("a = [d for b in e for c in b for d in c]", "three loops"),
    ],
)
def test_a_line_with_several_thoughts_is_found(line, advice):
    ((number, found),) = findings(f"\n{line}")
    assert number == 2 and advice in found


@pytest.mark.parametrize("line", ["a, b = pair", "a, b = b, a", "a, self.b = self.b, {}", "a = ' ' * (b or 2)"])
def test_a_line_with_one_thought_is_left_alone(line):
    assert list(findings(line)) == []
