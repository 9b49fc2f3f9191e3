"""Two live workers, one of which stops, over an altered replay and then an unaltered one."""

import json

from playwright.sync_api import expect

from detector.kafka.topics import ensure_topics
from driftgate.triage.monitor import Monitor
from tests.released.stored import stored_topic
from tests.support.processes import fetch, until


def test_the_page_and_json_compare_on_the_replay_that_both_scored(embedded, page, week, stored_models):
    monitor = embedded.start("monitor", "--port", 0, "--name", "", "--name", "ema", "--json")
    address = monitor.says(r"page is at (\S+)")[1]
    embedded.worker(stored_models)
    ema = embedded.worker(stored_models, "--name", "ema", "--adapt", "ema")
    replay = "replay", week, "--days", "thu", "--sensor", "lab", "--speed", "max"
    embedded.run(*replay, "--drift", "one-direction")
    page.goto(address)
    workers = page.locator("#workers")
    expect(workers).to_contain_text("the 743 labelled windows that both have scored")
    expect(workers).to_contain_text("the unnamed worker (anchored)")
    expect(page.locator("#drift")).to_contain_text("altered by one-direction")
    expect(page.locator("#scores .legend")).to_contain_text("worker ema")
    altered = json.load(fetch(f"{address}api/state"))["tracks"][0]["figures"]

    assert ema.stop().status == 0
    embedded.run(*replay)
    until(lambda: json.load(fetch(f"{address}api/state"))["flows"] == 6000)
    expect(workers).to_contain_text("now on different replays")
    expect(page.locator("#drift")).not_to_contain_text("altered")
    expect(page.locator("#scores .legend")).not_to_contain_text("worker ema")

    [printed] = monitor.stop().records()
    comparison = printed["comparisons"]["ema"]["lab"]
    assert printed["methods"] == {"": "anchored", "ema": "ema"} and not comparison["on_one_replay"]
    assert comparison["first"]["windows"]["auc"] == altered["auc"] != printed["adapted"]["windows"]["auc"]
    assert comparison["other"]["windows"] == printed["compared"]["ema"]["windows"]


def test_a_notice_of_the_replay_before_is_forgotten(embedded):
    event = json.loads(stored_topic("drift")[0]["value"])
    ensure_topics(embedded.cluster, embedded.names, ["drift"])
    monitor = Monitor(embedded.cluster, embedded.names.prefix)

    def notices_after(**fields):
        embedded.send([json.dumps(event | fields).encode()], topic=embedded.names.own("drift"))
        until(lambda: monitor.poll(0.1))
        return [each.windows for each in monitor.changes[""]]

    assert notices_after(windows=500, change="suspected") == notices_after(windows=500, ended=True) == [500]
    assert notices_after(windows=8, sensor="elsewhere") == notices_after(windows=600) == [500]
    assert notices_after(windows=8) == []
    monitor.close()


def test_the_report_marks_onset_notice_and_recovery(cli, week, stored_models, tmp_path):
    flags = "--days", "thu,fri", "--models", stored_models, "--drift", "one-direction", "--drift-at", "fri"
    [printed] = cli("evaluate", week, *flags, "--compare", "off", "--report", tmp_path / "r.html", "--json").records()
    [change] = printed["recovery"].values()
    report = (tmp_path / "r.html").read_text()
    assert [each["better"] for each in printed["comparisons"]["off"].values()] == ["first"]
    assert change["onset_window"] < change["notice_window"]
    assert f"a change was reported after {change['flows_to_report']:,} flows" in report
    assert all(words in report for words in ("true onset", "<!-- notice -->", "adapted recovered", "95% interval"))
