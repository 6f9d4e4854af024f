"""Time that moves only when a test says so."""

import asyncio


class Clock:
    def __init__(self):
        self.now = 1000.0

    def __call__(self):
        return self.now

    async def advance(self, seconds):
        """Also runs the timers of `run`'s event loop that fall due."""
        self.now += seconds
        for _ in range(5):
            await asyncio.sleep(0)

    def run(self, coroutine):
        loop = asyncio.new_event_loop()
        loop.time = self
        try:
            return loop.run_until_complete(coroutine)
        finally:
            loop.close()
