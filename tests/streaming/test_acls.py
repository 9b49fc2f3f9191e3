"""The manual's table of ACLs, against Kafka's StandardAuthorizer."""

import re

from confluent_kafka.admin import AclBinding, AclOperation, AclPermissionType, ResourcePatternType, ResourceType

from benchmarks.release import ROOT
from benchmarks.service_chaos import zeek_lines
from tests.support.processes import until

RESOURCES = {
    "Topics": ResourceType.TOPIC,
    "Groups": ResourceType.GROUP,
    "Transactional ids": ResourceType.TRANSACTIONAL_ID,
}


def grant(site, *rows):
    page = (ROOT / "docs/operations.md").read_text()
    for row in rows:
        words = re.findall(r"`(\w+)`", re.search(rf"^\| {row} \| ([^|]*)\|", page, re.MULTILINE)[1])
        operations = [AclOperation[re.sub(r"(?<=[a-z])(?=[A-Z])", "_", word).upper()] for word in words]
        prefix = RESOURCES[row], f"{site.names.prefix}.", ResourcePatternType.PREFIXED
        bindings = [AclBinding(*prefix, "User:limited", "*", each, AclPermissionType.ALLOW) for each in operations]
        for made in site.cluster.admin.create_acls(bindings).values():
            made.result()


def test_the_documented_acls_are_enough_for_every_command(apache, secured, week, trained, tmp_path):
    apache.flags += secured.flags(user="limited")
    assert "Authorization failed" in apache.start("replay", week, "--speed", "max").wait().refusal()
    grant(apache, "Topics", "Groups")
    (log := tmp_path / "conn.log").write_text("".join(zeek_lines()[:100]))
    follower = apache.start("replay", log, "--follow")
    follower.says("may send the last flows twice(?s:.*)following")
    until(lambda: apache.run("flows", "--host", "0.0.0.0/0", "--json").records())
    assert "stopped after 100 flows" in follower.stop().err

    grant(apache, "Transactional ids")
    follower = apache.start("replay", log, "--follow", "--sensor", "other")
    follower.says("following")
    assert "twice" not in follower.stop().err
    apache.run("replay", week, "--days", "thu", "--speed", "max")
    apache.run("detect", "--models", trained, "--behaviour", "--feedback", "--until-idle", 0.5)
    apache.run("monitor", "--until-idle", 0.5, "--port", 0)
    scan = next(each for each in apache.run("incidents", "--until-idle", 0.5).records() if "scan" in each["kinds"])
    assert "labelled" in apache.run("feedback", scan["incident_id"], "attack").err
    assert apache.run("alerts", "--from-start", "--until-idle", 0.5).records()
    assert ".detect" in apache.run("reset", "--yes").err
