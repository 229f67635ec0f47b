import pickle
from types import SimpleNamespace

import pytest

from recordkit._base.errors import DataError, Reason, UsageError
from recordkit.beam._stages import error_in, marked_errors

REASON = Reason("'1,5' is no number", "Set it", keys={"csv.decimal": ","})


def test_an_error_keeps_its_parts_through_a_pickle():
    error = pickle.loads(pickle.dumps(DataError(REASON)))
    assert error.reason == REASON
    assert str(error) == "'1,5' is no number. Set it."


@pytest.mark.parametrize(
    "error", [DataError(REASON), UsageError("One. Two."), DataError("Is it right?")]
)
def test_an_error_crosses_from_a_remote_worker_as_text(error):
    with (
        pytest.raises(type(error)) as raised,
        marked_errors(SimpleNamespace(launched=True)),
    ):
        raise error
    again = error_in(f"Traceback: {raised.value} [while running 'Check']")
    assert (type(again), str(again)) == (type(error), str(error))
    assert again.reason == error.reason
