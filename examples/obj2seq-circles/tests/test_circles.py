import pytest
from obj2seq_circles import Circle, Circles

from obj2seq.tasks.contract import CHECKS, Case
from obj2seq.tasks.metric_contract import METRIC_CHECKS, MetricCase

CASE = Case(Circle, labels=[[40, 30, 12], [[20, 10, 70, 10, 45, 50]]], field_name="circle")


@pytest.mark.parametrize("check", CHECKS)
def test_contract(check):
    check(CASE)


@pytest.mark.parametrize("check", METRIC_CHECKS)
def test_metric(check):
    check(MetricCase(Circles(), CASE))
