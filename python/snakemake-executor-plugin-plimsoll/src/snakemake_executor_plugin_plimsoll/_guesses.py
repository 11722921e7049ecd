"""Which jobs go to the cluster with their declared memory, and which wait here to go without."""

from collections import deque
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class _Guess(Generic[T]):
    job: T
    kind: str
    memory: int
    priority: int


class Guesses(Generic[T]):
    """No more is guessed at a time than the cluster has.

    Further jobs could not start anyway. In the queue they would keep a guess that is about to be
    outdated, and stand before the jobs of rules that have been measured.
    """

    def __init__(self) -> None:
        self._held: dict[str, deque[_Guess[T]]] = {}
        self._sent: dict[T, _Guess[T]] = {}

    def hold(self, job: T, kind: str, memory: int, priority: int = 0) -> None:
        self._held.setdefault(kind, deque()).append(_Guess(job, kind, memory, priority))

    def ended(self, job: T) -> None:
        self._sent.pop(job, None)

    def learned(self, kind: str) -> list[T]:
        """The jobs that need no guess any more."""
        return [guess.job for guess in self._held.pop(kind, ())]

    def release(self, room: float) -> list[T]:
        """One job of each kind comes before a second of any, since it teaches more.

        Kinds with many jobs go first, so that those can run beside the later guesses.
        """
        lines = [held for held in self._held.values() if held]
        lines.sort(key=lambda held: (-held[0].priority, -len(held)))
        sent = list(self._sent.values())
        firsts = {guess.kind: guess.memory for guess in reversed(sent)}
        released: list[T] = []

        def send(held: deque[_Guess[T]]) -> int:
            guess = held.popleft()
            self._sent[guess.job] = guess
            released.append(guess.job)
            return guess.memory

        used = sum(guess.memory for guess in sent)
        for held in lines:
            if (kind := held[0].kind) not in firsts:
                if firsts and sum(firsts.values()) + held[0].memory > room:
                    return released
                firsts[kind] = send(held)
                used += firsts[kind]
        for held in lines:
            while held and used + held[0].memory <= room:
                used += send(held)
        return released
