"""Play the tasks through a model of Dask, of the GPUs and of the links between them.

The scheduler takes one finished task at a time, and a task reaches its worker a message's latency
after its last input was reported. The worker then fetches what it lacks from any holder, and runs
its best ready tasks, one for each thread. Tasks that run at once share their GPU evenly, as
transfers share the links at both ends.
"""

import heapq
import itertools
from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class Costs:
    """In bytes and seconds. ``overheads.py`` measures Dask's."""

    link_rate: float
    submit: float
    call: float
    scheduler: float
    latency: float
    worker: float
    threads: int = 2


@dataclass(eq=False)
class _Flow:
    left: float
    needs: tuple
    then: object


class Replay:
    def __init__(self, steps, workers, costs, cards=None):
        """``cards`` is the number of GPUs, if the workers share them."""
        self.costs, self.workers, self.cards = costs, workers, cards or workers
        self.now = sum(costs.submit + costs.call * (step.calls - 1) for step in steps)
        self.bytes_moved = 0
        self._scheduler_free, self._serial = self.now, itertools.count()
        self._events, self._flows, self._users = [], [], Counter()
        self._unmade = {step: len(step.inputs) for step in steps}
        self._holders = {step: [] for step in steps}
        self._unread = {step: Counter(map(self._home, step.readers)) for step in steps}
        self._held, self.peak_bytes = [0] * workers, 0
        self._fetching, self._lacking = {}, {}
        self._ready, self._idle = [[] for _ in range(workers)], [costs.threads] * workers
        for step in steps:
            if not step.inputs:
                self._assign(step)

    def run(self):
        """The seconds from the call to the result."""
        while self._events or self._flows:
            rates = [1 / max(self._users[x] for x in flow.needs) for flow in self._flows]
            waits = [flow.left / rate for flow, rate in zip(self._flows, rates, strict=True)]
            wait = max(min([*waits, *(when - self.now for when, *_ in self._events[:1])]), 0)
            self.now += wait
            for flow, rate in zip(list(self._flows), rates, strict=True):
                flow.left -= rate * wait
                if flow.left < 1e-9:
                    self._flows.remove(flow)
                    self._users.subtract(flow.needs)
                    self._after(0, *flow.then)
            while self._events and self._events[0][0] <= self.now + 1e-9:
                _, _, action, arguments = heapq.heappop(self._events)
                action(*arguments)
        return self.now

    def _after(self, delay, action, *arguments):
        heapq.heappush(self._events, (self.now + delay, next(self._serial), action, arguments))

    def _flow(self, seconds, needs, *then):
        self._flows.append(_Flow(seconds, needs, then))
        self._users.update(needs)

    def _home(self, step):
        return step.place.worker(self.workers) if step.place.tile else 0

    def _assign(self, step):
        self._after(self.costs.latency, self._receive, step, self._home(step))

    def _hold(self, step, worker):
        self._holders[step].append(worker)
        self._held[worker] += step.nbytes
        self.peak_bytes = max(self.peak_bytes, self._held[worker])

    def _let_go(self, source, reader):
        """A copy goes after its worker's last reader, and a replaced tile after its last of all."""
        worker, unread = self._home(reader), self._unread[source]
        unread[worker] -= 1
        if worker != self._home(source) and not unread[worker]:
            self._holders[source].remove(worker)
            self._held[worker] -= source.nbytes
        if not source.kept and not unread.total():
            self._held[self._home(source)] -= source.nbytes

    def _receive(self, step, worker):
        lacking = [x for x in step.inputs if worker not in self._holders[x]]
        self._lacking[step] = len(lacking) + 1
        for source in lacking:
            if (source, worker) not in self._fetching:
                holders = self._holders[source]
                ends = ("out", holders[next(self._serial) % len(holders)]), ("in", worker)
                seconds = source.nbytes / self.costs.link_rate
                arrival = self._after, self.costs.latency, self._arrive, source, worker
                self._flow(seconds, ends, *arrival)
                self.bytes_moved += source.nbytes
            self._fetching.setdefault((source, worker), []).append(step)
        self._supply(step, worker)

    def _arrive(self, source, worker):
        self._hold(source, worker)
        for step in self._fetching.pop((source, worker)):
            self._supply(step, worker)

    def _supply(self, step, worker):
        self._lacking[step] -= 1
        if not self._lacking[step]:
            heapq.heappush(self._ready[worker], (step.place.rank, step))
            self._after(0, self._start, worker)

    def _start(self, worker):
        while self._idle[worker] and self._ready[worker]:
            self._idle[worker] -= 1
            _, step = heapq.heappop(self._ready[worker])
            work = step.seconds, (("gpu", worker % self.cards),), self._finish, step, worker
            self._after(self.costs.worker, self._flow, *work)

    def _finish(self, step, worker):
        self._hold(step, worker)
        self._idle[worker] += 1
        self._start(worker)
        self._scheduler_free = max(self._scheduler_free, self.now) + self.costs.scheduler
        self._after(self._scheduler_free - self.now, self._report, step)

    def _report(self, step):
        for source in step.inputs:
            self._let_go(source, step)
        for reader in step.readers:
            self._unmade[reader] -= 1
            if not self._unmade[reader]:
                self._assign(reader)
