import pytest

from detector.wire.flows import encode_mark
from tests.support.flows import END, messages, pieces, read
from tests.support.plugins import install_examples
from tests.support.processes import Process, until


@pytest.mark.parametrize("method", ["neighbours", "river-trees"])
def test_a_method_from_another_package_survives_a_kill_with_the_offline_alerts(apache, week, trained, tmp_path, method):
    """A clean stop first leaves a snapshot, so that the killed worker's successor must load the method's state."""
    installed = {"environment": install_examples(tmp_path)}
    flags = week, "--days", "thu,fri", "--sensor", "lab", "--models", trained, "--method", method
    offline = Process(tmp_path, "score", *flags, **installed).wait().records()
    assert offline and {alert["driftgate"]["adaptation"] for alert in offline} == {method}

    parts = pieces(read(week, "thu,fri").flows, [1900, 3500])
    for part, stop_signal in zip(parts, (15, 9), strict=False):
        worker = apache.worker(trained, "--method", method, **installed)
        apache.send(messages(part))
        until(lambda part=part, worker=worker: worker.metric("flows_consumed_total") == len(part))
        worker.stop(stop_signal)
    apache.send([*messages(parts[2]), encode_mark(END)])
    apache.run("detect", "--models", trained, "--method", method, "--until-idle", 1, **installed)
    assert apache.read("alerts") == offline
