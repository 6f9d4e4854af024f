import pytest

from tests.hosts import faults
from tests.hosts.audit import compare
from tests.hosts.deployment import FAKETIME


@pytest.mark.timeout(900)
@pytest.mark.skipif(not FAKETIME, reason="clock jumps need libfaketime")
def test_a_cluster_survives_one_fault_of_each_kind(namespaces, tmp_path):
    report = faults.run(tmp_path, minutes=0, seed=1)
    faults.show(report)
    assert report.violations == []
    assert len(report.faults) == 12
    for effect in ("packets dropped", "bytes sent on slow links", "NAT mappings forgotten"):
        assert report.counts[effect] > 0
    assert report.counts["decisions checked"] >= 50


def request(label="red", height=1, late_s=-1.0):
    result = {"label": label, "height": height}
    return {
        "kind": "request",
        "id": "a",
        "expected": "red",
        "late_s": late_s,
        "result": result,
        "error": None,
    }


def head(digest, evidence=()):
    return {"kind": "head", "node": "barn", "height": 1, "head": digest, "evidence": evidence}


ENTRY = {"request_id": "a", "height": 1, "label": "red"}
AGREEING = {"barn": [ENTRY], "gate": [ENTRY]}


@pytest.mark.parametrize(
    ("records", "histories", "expected"),
    [
        ([request(), request(), head("aa"), head("aa")], AGREEING, set()),
        ([request()], {"barn": [], "gate": []}, {"lost:"}),
        ([request(), request(height=2)], AGREEING, {"lost:"}),
        ([request()], {"barn": [ENTRY, ENTRY | {"height": 2}]}, {"doubled:"}),
        ([], {"barn": [ENTRY], "gate": [ENTRY | {"label": "blue"}]}, {"fork:"}),
        ([head("aa"), head("bb")], AGREEING, {"fork:"}),
        ([head("aa", [{"node": "gate"}])], AGREEING, {"double"}),
        ([request(late_s=5)], AGREEING, {"late"}),
        ([request(label="blue")], AGREEING, {"wrong:", "lost:"}),
    ],
)
def test_the_audit_names_each_kind_of_violation(records, histories, expected):
    assert {violation.split()[0] for violation in compare(records, histories).violations} == expected
