import pytest
from support import cli, output, python

import devtimer

SPAN = "import devtimer\nwith devtimer.timed('cpu') as t: pass\nprint(t.verdict)"


@pytest.mark.parametrize(("value", "verdict"), [("0", "skipped"), (" Off ", "skipped"), ("", "ok")])
def test_a_variable_sets_a_switch(value, verdict):
    assert output(python(SPAN, env={"DEVTIMER_ENABLED": value})) == verdict


@pytest.mark.parametrize("variable", ["DEVTIMER_ENABLED", "DEVTIMER_FALLBACK", "DEVTIMER_MAX_ROWS"])
def test_a_bad_variable_is_named_with_the_fix(variable):
    message = f"{variable}='maybe' is not valid: use "
    assert message in python(SPAN, env={variable: "maybe"}).stderr
    result = cli("doctor", "cpu", env={variable: "maybe"})
    assert result.returncode == 2
    assert result.stderr.startswith(f"devtimer: {message}")


def test_a_mistyped_variable_warns():
    result = python(SPAN, env={"DEVTIMER_ENABLE": "0"})
    assert "Did you mean 'DEVTIMER_ENABLED'?" in result.stderr


def test_a_bad_argument_changes_nothing():
    with pytest.raises(ValueError, match="max_rows=0 is not valid"):
        devtimer.configure(enabled=False, max_rows=0)
    with devtimer.timed("cpu") as span:
        pass
    assert span.verdict == "ok"
