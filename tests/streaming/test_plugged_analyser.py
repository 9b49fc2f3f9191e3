from detector.wire.flows import encode_mark
from tests.support.flows import END, messages, pieces, read
from tests.support.plugins import install_examples
from tests.support.processes import Process, until


def test_an_analyser_from_another_package_runs_with_behaviour_and_survives_a_kill(apache, week, trained, tmp_path):
    installed = {"environment": install_examples(tmp_path)}
    flags = week, "--days", "thu,fri", "--sensor", "lab", "--models", trained
    without = Process(tmp_path, "score", *flags, **installed).wait().records()
    offline = Process(tmp_path, "score", *flags, "--behaviour", **installed).wait().records()
    assert {alert["driftgate"]["kind"] for alert in without} == {"unusual"}
    expected = [alert for alert in offline if alert["driftgate"]["kind"] == "first-ssh"]
    assert len(expected) == len({alert["src_ip"] for alert in expected}) > 20

    for part in pieces(read(week, "thu,fri").flows, [300]):
        worker = apache.worker(trained, "--behaviour", **installed)
        apache.send(messages(part))
        until(lambda part=part, worker=worker: worker.metric("flows_consumed_total") == len(part))
        worker.stop(9)
    apache.send([encode_mark(END)])
    assert [alert for alert in apache.read("alerts") if alert["driftgate"]["kind"] == "first-ssh"] == expected
    incidents = apache.run("incidents", "--until-idle", 0.5).records()
    assert sum({each["incident_id"]: each["alerts"] for each in incidents}.values()) == len(apache.read("alerts"))
