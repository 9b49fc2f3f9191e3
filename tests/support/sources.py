"""One conversation, 10.0.0.1:40000 to 10.0.0.2:443, as collectors and clouds write it. Each is a list of lines."""

import json

START_S = 1_700_000_000  # 2023-11-14 22:13:20 UTC
CLIENT, SERVER = ("10.0.0.1", 40000), ("10.0.0.2", 443)
WAYS = [(*SERVER, *CLIENT, 2, 500), (*CLIENT, *SERVER, 3, 300)]  # the reply comes first
FIRST, LAST = "2023-11-14T22:13:20", "2023-11-14T22:13:22"


def goflow2(source, source_port, destination, port, packets, size, start_s=START_S, **more):
    times = {"time_received_ns": 60, "time_flow_start_ns": 0, "time_flow_end_ns": 2}
    record = {name: int((start_s + seconds) * 1e9) for name, seconds in times.items()}
    record |= {"type": "NETFLOW_V9", "sampling_rate": 0, "sampler_address": "10.9.9.9", "proto": "TCP", "tcp_flags": 27}
    record |= {"src_addr": source, "dst_addr": destination, "src_port": source_port, "dst_port": port}
    return json.dumps(record | {"packets": packets, "bytes": size} | more)


def nfdump_json(source, source_port, destination, port, packets, size):
    record = {"type": "FLOW", "first": f"{FIRST}.000", "last": f"{LAST}.000", "proto": 6, "tcp_flags": "...AP.SF"}
    record |= {"src4_addr": source, "dst4_addr": destination, "src_port": source_port, "dst_port": port}
    return record | {"in_packets": packets, "in_bytes": size, "label": "<none>"}


def suricata_netflow(source, source_port, destination, port, packets, size):
    record = {"timestamp": f"{LAST}.000000+0000", "event_type": "netflow", "proto": "TCP", "tcp": {"tcp_flags": "1b"}}
    record |= {"src_ip": source, "src_port": source_port, "dest_ip": destination, "dest_port": port}
    times = {"start": f"{FIRST}.000000+0000", "end": f"{LAST}.000000+0000"}
    return json.dumps(record | {"netflow": {"pkts": packets, "bytes": size, **times}})


def google(source, source_port, destination, port, packets, size, reporter):
    connection = {"src_ip": source, "src_port": source_port, "dest_ip": destination, "dest_port": port, "protocol": 6}
    payload = {"connection": connection, "reporter": reporter, "packets_sent": str(packets), "bytes_sent": str(size)}
    payload |= {"start_time": f"{FIRST}.000000000Z", "end_time": f"{LAST}.000000000Z"}
    return json.dumps({"insertId": "a", "jsonPayload": payload, "logName": "projects/p/logs/vpc_flows"})


def azure(*tuples):
    flows = {"flows": [{"aclID": "a", "flowGroups": [{"rule": "r", "flowTuples": tuples}]}]}
    return json.dumps({"records": [{"time": FIRST, "flowLogVersion": 4, "flowRecords": flows}]})


ECS = {
    "@timestamp": f"{LAST}Z",
    "event": {"start": f"{FIRST}Z", "duration": 2_000_000_000, "kind": "event"},
    "source": {"ip": "10.0.0.1", "port": 40000, "packets": 3, "bytes": 300},
    "destination": {"ip": "10.0.0.2", "port": 443, "packets": 2, "bytes": 500},
    "network": {"transport": "tcp", "community_id": "1:abc="},
}
AWS_HEADER = (
    "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end action log-status"
)
SOURCES = {
    "goflow2": [goflow2(*way) for way in WAYS],
    "nfdump": [json.dumps(nfdump_json(*way)) for way in WAYS],
    "suricata-netflow": [suricata_netflow(*way) for way in WAYS],
    "gcp-vpc": [google(*way, reporter) for way in WAYS for reporter in ("SRC", "DEST")],
    "aws-vpc": [
        f"2 123 {interface} {a} {b} {a_port} {b_port} 6 {packets} {size} {START_S} {START_S + 2} ACCEPT OK"
        for a, a_port, b, b_port, packets, size in WAYS
        for interface in ("eni-1", "eni-2")
    ],
    "azure": [azure(f"{START_S}000,10.0.0.1,10.0.0.2,40000,443,6,O,E,NX,3,300,2,500")],
    "ecs": [json.dumps(ECS | {"flow": {"final": True}})],
    "argus": [
        "2023/11/14 22:13:20.000000,2.0,tcp,10.0.0.1,40000,   ->,10.0.0.2,443,FSPA_FSPA,0,0,5,800,300,flow=Background"
    ],
    "nf-datasets": [
        "FLOW_START_MILLISECONDS,IPV4_SRC_ADDR,L4_SRC_PORT,IPV4_DST_ADDR,L4_DST_PORT,PROTOCOL,IN_BYTES,IN_PKTS,OUT_BYTES,"
        f"OUT_PKTS,FLOW_DURATION_MILLISECONDS,Label,Attack\n{START_S}000,10.0.0.1,40000,10.0.0.2,443,6,300,3,500,2,2000,1,DDoS"
    ],
}


def zeek(number=0, **changed):
    """As a dictionary. A field that is changed to None is left out."""
    record = {"ts": START_S + number + 0.0, "uid": f"C{number}", "id.orig_h": "10.0.0.1", "id.orig_p": 40000}
    record |= {"id.resp_h": "10.0.0.2", "id.resp_p": 443, "proto": "tcp", "service": "ssl", "duration": 2.0}
    record |= {"orig_bytes": 300, "resp_bytes": 500, "conn_state": "SF", "local_orig": True, "local_resp": False}
    record |= {"orig_pkts": 3, "orig_ip_bytes": 456, "resp_pkts": 2, "resp_ip_bytes": 604}
    return {name: value for name, value in (record | changed).items() if value is not None}


def zeek_tsv(records, log="conn"):
    rows = ("\t".join(map(str, record.values())) for record in records)
    return "\n".join([f"#path\t{log}", "\t".join(["#fields", *records[0]]), *rows, ""])
