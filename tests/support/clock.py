"""A stand-in for the `time` module."""


class Clock:
    """Only a sleep moves it."""

    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
