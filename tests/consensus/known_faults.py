"""Marks for promises that consensus does not keep yet."""

import pytest


class BrokenPromise(AssertionError):
    pass


# Strict, and for this error alone: a test that breaks in its set-up fails, and so does one whose fault is mended.
known_fault = pytest.mark.xfail(strict=True, raises=BrokenPromise, reason="a known fault of consensus")


def promise(holds, otherwise):
    if not holds:
        raise BrokenPromise(otherwise)
