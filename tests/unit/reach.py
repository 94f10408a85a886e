"""A property test proves nothing about the cases that its generator never makes."""

from collections import Counter

_seen = Counter()


def reached(case):
    _seen[case] += 1


def must_reach(*cases, times=3):
    """Put it above @given. The test fails unless it has called `reached` with each of these."""

    def decorate(test):
        def run():
            _seen.clear()
            test()
            assert [case for case in cases if _seen[case] < times] == [], _seen

        run.__name__ = test.__name__
        return run

    return decorate
