"""The memory that `cache_size` allows, shared by everything that a fit keeps for speed."""

import threading
import weakref


class Budget:
    def __init__(self, size: int, chosen: bool = True) -> None:
        self.size = self._left = size
        self.chosen = chosen  # by the user, rather than from the size of this machine
        self._lock = threading.RLock()  # a finaliser may run inside `lend`

    def lend(self, owner: object, wanted: int, least: int, share: float) -> int:
        """Up to `wanted` bytes and `share` of what is left, or 0 if that is under `least`, while `owner` lives."""
        with self._lock:
            granted = min(wanted, int(self._left * share))
            if granted < least:
                return 0
            self._left -= granted
        weakref.finalize(owner, self._repay, granted)
        return granted

    def _repay(self, size: int) -> None:
        with self._lock:
            self._left += size
