import pytest

from workrail_actors.store.review_findings import with_derived_verdicts


@pytest.mark.parametrize(
    ("claimed", "severities", "derived"),
    [
        ("clean", ["nit", "critical"], "blocking"),
        ("minor", ["Major "], "blocking"),
        ("clean", ["nit"], "minor"),
        ("blocking", ["minor", "nit"], "minor"),
        ("clean", ["high"], "minor"),
        ("blocking", ["nit", ["high"]], "blocking"),
        ("clean", [], "clean"),
        ("minor", [], "minor"),
        ("blocking", [], "blocking"),
    ],
)
def test_a_verdict_follows_from_the_findings(claimed, severities, derived):
    findings = [{"severity": severity, "summary": "Wrong."} for severity in severities]
    review = {"kind": "wr.review_verdict", "verdict": claimed, "findings": findings}
    other = review | {"kind": "acme.audit"}

    assert with_derived_verdicts([review, other]) == (review | {"verdict": derived}, other)
