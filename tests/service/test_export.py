"""What a SIEM is sent, and how it gets there."""

import json
import math
import socket
import ssl
import threading

import jsonschema
import msgspec
import numpy as np
import pytest
import trustme
from ocsf_json_schema import OcsfJsonSchema, OcsfJsonSchemaEmbedded, get_ocsf_schema

from detector.alerts.community_id import community_id
from detector.analysers.finding import Conversation
from detector.errors import InputError
from detector.kafka.topics import ensure_topics
from detector.pipeline.detector import Detector
from detector.settings import Settings
from driftgate.delivery.destinations import destination_of
from driftgate.delivery.ocsf import VERSION, detection_finding
from driftgate.delivery.retrying import NotTakenError
from driftgate.service.checks import of_files
from driftgate.service.config import read_config
from tests.support import attacks
from tests.support.flows import END, stream, traffic
from tests.support.processes import until
from tests.support.receivers import Webhook

OCSF = jsonschema.Draft202012Validator(
    OcsfJsonSchemaEmbedded(OcsfJsonSchema(get_ocsf_schema(VERSION))).get_class_schema("detection_finding")
)


@pytest.mark.parametrize(
    ("flow", "expected"),
    [  # from the specification's baseline_deflt.json
        (Conversation("128.232.110.120", 34855, "66.35.250.204", 80, 6), "1:LQU9qZlK+B5F3KDmev6m5PMibrg="),
        (Conversation("8.8.8.8", 53, "192.168.1.52", 54585, 17), "1:d/FP5EW3wiY1vCndhwleRRKHowQ="),
        (Conversation("192.168.0.89", 0, "192.168.0.1", 0, 1, 8, 0), "1:X0snYXpgwiv9TZtqg64sgzUn6Dk="),
        (Conversation("fe80::200:86ff:fe05:80da", 0, "ff02::2", 0, 58, 133, 0), "1:hO+sN4H+MG5MY/8hIrXPqc4ZQz0="),
        (Conversation("10.1.12.1", 0, "10.1.12.2", 0, 46), "1:KHlLkgoJW7ifUTyTSgyVfkFHzKw="),
        (Conversation("10.0.0.1", None, "10.0.0.2", 80, 6), None),
        (Conversation("host-a", 1, "10.0.0.2", 80, 6), None),
    ],
)
def test_the_community_id_is_the_specifications_or_none(flow, expected):
    assert community_id(flow) == expected


@pytest.fixture(scope="module")
def found():
    """Flows with uids, and the alerts on them."""
    laid = attacks.port_scan("10.0.7.5"), attacks.beacon("10.0.7.6"), attacks.upload("10.0.7.7")
    flows = attacks.laid_over(stream(traffic(2000)), *laid, after_s=0)
    flows.headers["uid"] = np.char.add(b"C", np.arange(len(flows)).astype("S"))
    return flows, Detector(None, Settings(behaviour=True)).process([flows, END]).alerts


def test_an_alerts_uid_and_community_id_are_those_of_one_real_flow(found):
    flows, alerts = found
    assert {"scan", "beacon", "upload"} <= {alert.driftgate.kind for alert in alerts}
    for alert in alerts:
        flow = Conversation.of(flows.headers[int(alert.uid[1:])])
        assert alert.community_id == community_id(flow) and (alert.src_ip, alert.src_port) == (
            flow.src_ip,
            flow.src_port,
        )


def test_each_record_is_exported_once_through_a_kill_and_joins_its_incident(apache, found, tmp_path):
    values = [msgspec.json.encode(alert) for alert in found[1]]
    ensure_topics(apache.cluster, apache.names, ["alerts", "incidents"])

    def exported(name):
        lines = (tmp_path / name).read_text().splitlines() if (tmp_path / name).exists() else []
        return [json.loads(line) for line in lines]

    first = apache.start("export", "--to", tmp_path / "eve")
    apache.send([b"junk", b'{"alert": 1}', *values[:2]], topic=apache.names.own("alerts"))
    until(lambda: len(exported("eve")) == 2)
    assert first.stop(9).err.count("passed over") == 2
    apache.send(values[2:], topic=apache.names.own("alerts"))
    incidents = apache.run("incidents", "--until-idle", 0.5).records()
    apache.start("export", "--to", tmp_path / "eve")
    apache.start("export", "--to", tmp_path / "ocsf", "--form", "ocsf")
    until(lambda: min(len(exported("eve")), len(exported("ocsf"))) >= len(values) + len(incidents))

    alerts = [each for each in exported("eve") if each["event_type"] == "alert"]
    assert [each["event_id"] for each in alerts] == [alert.alert_id for alert in found[1]]
    latest = {each["incident_id"]: each for each in exported("eve") if each["event_type"] == "incident"}
    assert latest.keys() == {each["incident_id"] for each in incidents} and len(latest) >= 2
    for alert in {each["driftgate"]["run_id"]: each for each in alerts if each["incident_id"]}.values():
        incident = latest[alert["incident_id"]]
        assert alert["driftgate"]["run_id"] in incident["run_ids"] and alert["uid"] in incident["uids"]
        assert alert["community_id"] in incident["community_ids"]

    findings = {each["metadata"]["uid"]: each for each in exported("ocsf")}
    assert findings.keys() == {each["event_id"] for each in exported("eve")}
    for record in exported("eve"):
        OCSF.validate(finding := findings[record["event_id"]])
        assert finding["metadata"].get("correlation_uid") == record["incident_id"]
    connection = findings[alerts[0]["event_id"]]["evidences"][0]["connection_info"]
    assert (connection["uid"], connection["community_uid"]) == (alerts[0]["uid"], alerts[0]["community_id"])
    assert not OCSF.is_valid(finding | {"severity_id": 77}) and not OCSF.is_valid(finding | {"stranger": 1})
    incident = next(iter(latest.values())) | {"attacker": None, "victim": "a-name", "status": "open"}
    steps = [detection_finding(incident, is_known) for is_known in (False, True)]
    steps.append(detection_finding(incident | {"status": "merged", "victim": None}, True))
    assert [each["activity_name"] for each in steps] == ["Create", "Update", "Close"] and all(map(OCSF.is_valid, steps))


def test_what_expired_before_it_was_exported_is_told_and_minor_alerts_can_be_left_out(apache, found, tmp_path):
    alert = msgspec.to_builtins(found[1][0])
    high, low = (json.dumps(alert | {"alert": alert["alert"] | {"severity": each}}).encode() for each in (1, 3))
    flags = "export", "--to", tmp_path / "eve", "--records", "alerts", "--severity", 2
    (first := apache.start(*flags)).says("exporting")
    apache.send([low, high], topic=apache.names.own("alerts"))
    until(lambda: (tmp_path / "eve").exists())
    assert first.stop().status == 0
    assert [json.loads(line)["alert"]["severity"] for line in (tmp_path / "eve").open()] == [1]
    apache.send([high] * 3, topic=apache.names.own("alerts"))
    apache.expire("alerts")
    apache.start(*flags).says(r"up to 3 records of \S+alerts expired")


def test_a_file_survives_rotation_a_cut_line_and_a_repeat_after_a_kill(tmp_path):
    file = destination_of(str(path := tmp_path / "later/eve"), {})
    with pytest.raises(NotTakenError, match="No such file"):
        file.send(b"0", 1)
    path.parent.mkdir()
    for record in (b"1", b"2", b"2"):
        file.send(record, 1)
    assert path.rename(tmp_path / "old").read_text() == "1\n2\n"
    path.write_text('{"cut')
    file.send(b"3", 1)
    assert path.read_text() == '{"cut\n3\n'


def test_a_webhook_gets_its_query_login_and_headers_and_a_redirect_is_no_success():
    with Webhook() as hook:
        url = hook.address.replace("//", "//me:p%40ss@") + "/in?token=s3cr3t"
        webhook = destination_of(url, {"X-Key": "k"})
        webhook.send(b'{"a": 1}', 1)
        for hook.status, tries in ((302, math.inf), (503, math.inf), (413, 3)):
            with pytest.raises(NotTakenError, match=str(hook.status)) as refused:
                webhook.send(b"{}", 1)
            assert refused.value.tries == tries
    path, headers = hook.requests[0]
    assert (path, headers["X-Key"], headers["Authorization"]) == ("/in?token=s3cr3t", "k", "Basic bWU6cEBzcw==")
    assert hook.messages == [{"a": 1}] and webhook.address == f"{hook.address}/in"
    with pytest.raises(NotTakenError, match="refused"):
        webhook.send(b"{}", 1)


@pytest.mark.parametrize("url", ["syslog://", "http://127.0.0.1:x/", "http://127.0.0.1/a b", "gopher://127.0.0.1"])
def test_a_faulty_destination_or_header_is_refused(url):
    with pytest.raises(InputError, match="export goes to"):
        destination_of(url, {})
    with pytest.raises(InputError, match="a header"):
        destination_of("http://127.0.0.1/", {"A": "b\r\nC: d"})


def test_syslog_over_udp_has_a_priority_and_gives_up_what_no_datagram_holds():
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        syslog = destination_of(f"syslog://127.0.0.1:{server.getsockname()[1]}", {})
        syslog.send(b"{}", 2)
        assert (line := server.recv(999)).startswith(b"<132>1 2") and line.endswith(b" driftgate - - - {}")
        with pytest.raises(NotTakenError) as refused:
            syslog.send(bytes(70_000), 2)
        assert refused.value.tries == 1


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_syslog_over_a_stream_frames_its_messages_and_loses_none_to_a_server_that_has_restarted(
    scheme, tmp_path, monkeypatch
):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (authority := trustme.CA()).issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    heard = []

    def take_one():
        connection = server.accept()[0]
        with context.wrap_socket(connection, server_side=True) if scheme == "tls" else connection as client:
            heard.append(client.recv(999))

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(20)
        syslog = destination_of(f"syslog+{scheme}://127.0.0.1:{server.getsockname()[1]}", {})
        for record in (b"one", b"two"):
            (taking := threading.Thread(target=take_one)).start()
            syslog.send(record, 1)
            taking.join()
    assert [each.split()[-1] for each in heard] == [b"one", b"two"]
    length, _, rest = heard[0].partition(b" ")
    assert int(length) == len(rest) if scheme == "tls" else heard[0].endswith(b"one\n")


def test_a_missing_folder_is_named_as_such(tmp_path):
    (tmp_path / "d.toml").write_text('sources = "conn.log"\nexport = "out/siem.json"')
    [check] = (each for each in of_files(read_config(tmp_path / "d.toml")) if each.subject == "export")
    assert check.run() == (False, f"there is no folder {tmp_path / 'out'}; records wait until you make it")
    (tmp_path / "out").mkdir()
    assert check.run() == (True, str(tmp_path / "out" / "siem.json"))
