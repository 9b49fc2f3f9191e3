from collections import Counter

from detector.models.folder import ModelFolder
from detector.wire.flows import encode_mark
from tests.support.flows import END, messages, pieces, read
from tests.support.processes import until


def test_a_worker_with_no_model_names_what_score_names_across_a_kill_and_takes_a_model_later(
    apache, week, trained, cli, tmp_path
):
    expected = cli("score", week, "--days", "thu", "--sensor", "lab").records()
    for part, signal in zip(pieces(read(week, "thu").flows, [700, 1900]), (15, 9, None), strict=True):
        worker = apache.start("detect", "--metrics-port", 0, "-Xsession.timeout.ms=3000", cwd=tmp_path)
        worker.says("run alone")
        apache.send(messages(part))
        until(lambda part=part, worker=worker: worker.metric("flows_consumed_total") == len(part))
        if signal:
            worker.stop(signal)
    apache.send([encode_mark(END)])
    until(lambda: len(apache.read("alerts")) >= len(expected))
    assert apache.read("alerts") == expected and len({each["driftgate"]["kind"] for each in expected}) == 3

    def alerts(*flags):
        return Counter(
            each["driftgate"]["kind"] for each in apache.run("alerts", "--until-idle", 0.3, *flags).records()
        )

    assert set(alerts("--from-start", "--host", "10.0.0.40/30")) == {"beacon", "scan"} and not alerts("--since", "7d")
    assert "10.0.0.0/24" in apache.start("alerts", "--host", "10.0.0.0/99").wait().refusal()
    beacon = next(each for each in expected if each["driftgate"]["kind"] == "beacon")
    assert len(cli("flows", beacon["alert_id"], "--json", *apache.flags).records()) == 80
    assert len(cli("flows", "--host", "10.0.0.41", "--json", *apache.flags).records()) == 80

    ModelFolder(tmp_path / "models").publish(ModelFolder(trained).load(1))
    worker.says("loaded model version 1")
    apache.send([*messages(read(week, "fri").flows), encode_mark(END)])
    until(lambda: apache.flows_scored() == 3000)
    assert {each["driftgate"]["key_type"] for each in apache.read("alerts") if each["driftgate"]["windows"]} == {
        "sensor"
    }
