from decimal import Decimal
from multiprocessing import Pipe

import numpy as np
import pytest

from opwatch.collector.api.op import Tolerance
from opwatch.collector.worker import protocol, wire
from tests.records import everything


def test_records_and_arrays_travel_with_none_of_numpys_own_pickles():
    ours, theirs = Pipe()
    array = np.arange(6, dtype=np.float16).reshape(2, 3).T
    message = protocol.Answer(1, ((array, Tolerance(np.float32(0.5))),))
    wire.send(theirs, message)
    assert b"numpy" not in ours.recv_bytes()
    wire.send(theirs, message)
    ((got, tolerance),) = wire.receive(ours).outputs
    np.testing.assert_array_equal(got, array, strict=True)
    assert (type(tolerance.rtol), tolerance.rtol) == (float, 0.5)
    for result in everything().results:
        wire.send(theirs, result)
        assert wire.receive(ours) == result


@pytest.mark.parametrize("value", [Decimal(1), np.array([None]), print])
def test_what_the_other_end_may_lack_is_refused(value):
    with pytest.raises(TypeError, match="cannot carry"):
        wire.send(Pipe()[0], protocol.Learned("field", value))
