from pathlib import Path

from tests.pretend_cuda.launch import run_on_pretend_device


def test_the_checks_pass_on_the_pretend_device():
    checks = Path(__file__).with_name("checks.py")
    summary = run_on_pretend_device("pytest", checks, "-q", "-p", "no:cacheprovider").splitlines()[-1]
    assert "passed" in summary and "skipped" not in summary
