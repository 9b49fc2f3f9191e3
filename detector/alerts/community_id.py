"""The Community ID, by which Zeek, Suricata, Elastic and others name one flow alike."""

import communityid

from detector.analysers.finding import Conversation
from detector.flows.batch import ICMP

_HAVE_PORTS = (communityid.PROTO_TCP, communityid.PROTO_UDP, communityid.PROTO_SCTP)
_HASHER = communityid.CommunityID()


def community_id(flow: Conversation) -> str | None:
    """None where the sensor leaves out something that it is made of, or hides its addresses."""
    ports: tuple[int | None, ...] = ()
    if flow.protocol in ICMP:
        ports = flow.icmp_type, flow.icmp_code
    elif flow.protocol in _HAVE_PORTS:
        ports = flow.src_port, flow.dst_port
    if None in (flow.protocol, flow.src_ip, flow.dst_ip, *ports):
        return None
    try:
        return _HASHER.calc(communityid.FlowTuple(flow.protocol, flow.src_ip, flow.dst_ip, *ports))
    except communityid.Error:
        return None
