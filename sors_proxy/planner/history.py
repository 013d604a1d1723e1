"""What has been seen: families of prompts, the stability of their blocks, and the slots whose content changes.

Only fingerprints and counts are kept, never text.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Iterable
from typing import Protocol

import msgspec

from sors_proxy.planner.options import Options

_MEMORY = 128  # requests of a family for which a block is remembered
_RECENT = 16  # and over which its stability is taken
_RECENT_VALUES = 32
_CHANGES_FOR_DYNAMIC = 2  # one change is an edit
_ANCHORS = 32
_OWNERS = 8
_CONCLUSIONS = 16
_SHUFFLES_FOR_PROOF = 3


class SlotSighting(msgspec.Struct, array_like=True, gc=False):
    key: bytes
    value: bytes
    own_value: bytes  # of a section: its content, less the parts that can move by themselves
    size: int
    is_statement: bool
    dynamic: bool = False  # the verdict of the process that saw it


class Sighting(msgspec.Struct, array_like=True, gc=False):
    """One text, as fingerprints. Replicas learn from each other's sightings."""

    scope: bytes
    sizes: dict[bytes, int]  # of its atoms, in order
    slots: list[SlotSighting]


class SlotHistory:
    __slots__ = ("_novelty", "_values", "changes", "dynamic", "is_statement", "last_seen", "restless")

    def __init__(self, is_statement: bool) -> None:
        self.is_statement = is_statement
        self.changes = -1
        self.dynamic = False
        self.restless = False  # new on most recent requests, unlike a value that lasts a session
        self.last_seen = 0
        self._novelty = 1  # a bit a request, behind a leading 1
        self._values: dict[bytes, None] = {}

    def see(self, value: bytes) -> bool:
        """Whether the value is new."""
        values = self._values
        novel = values.pop(value, True) is True
        values[value] = None
        if novel:
            self.changes += 1
            if len(values) > _RECENT_VALUES:
                del values[next(iter(values))]
        bits = self._novelty << 1 | novel
        self._novelty = bits = bits & 0xFF | 0x100 if bits > 0x1FF else bits
        self.restless = (bits.bit_count() - 1) * 5 > (bits.bit_length() - 1) * 3
        return novel


class Conclusion(Protocol):
    """Something worked out from a family's history, which a new verdict outdates."""

    def expire(self) -> None: ...


class Family:
    """One application's template."""

    def __init__(self, scope: bytes, options: Options) -> None:
        self.scope = scope
        self.requests = 0
        self._conclusions: deque[Conclusion] = deque()
        self.slots: dict[bytes, SlotHistory] = {}
        self.static_size = 0
        self.anchors: list[bytes] = []
        self.orders: dict[bytes, list[tuple[bytes, ...]]] = {}  # of the same blocks, when the client shuffles them
        self.presence: dict[bytes, int] = {}  # a bit a request, the newest lowest
        self._repeats: deque[frozenset[bytes]] = deque(maxlen=_MEMORY)
        self._options = options
        self._window = max(_RECENT, options.min_hits)
        self._memory = (1 << max(_MEMORY, 2 * options.min_hits)) - 1

    @property
    def is_mature(self) -> bool:
        return self.requests >= self._window

    def support(self, conclusion: Conclusion) -> None:
        self._conclusions.append(conclusion)
        if len(self._conclusions) > _CONCLUSIONS:
            self._conclusions.popleft().expire()

    def outdate(self) -> None:
        while self._conclusions:
            self._conclusions.pop().expire()

    def see_again(self, atoms: frozenset[bytes]) -> None:
        """Count a request that was recognised whole. The bookkeeping waits until it is needed."""
        self.requests += 1
        self._repeats.append(atoms)

    def catch_up(self, room: int = 0) -> None:
        """Book the waiting requests, and leave bits free for `room` more."""
        shift = len(self._repeats) + room
        if not shift:
            return
        memory = self._memory
        self.presence = presence = {
            atom: kept for atom, bits in self.presence.items() if (kept := bits << shift & memory)
        }
        masks: dict[frozenset[bytes], int] = {}
        for age, atoms in enumerate(reversed(self._repeats), room):
            masks[atoms] = masks.get(atoms, 0) | 1 << age
        for atoms, mask in masks.items():
            for atom in atoms:
                presence[atom] = presence.get(atom, 0) | mask & memory
        self._repeats.clear()

    def hits(self, atom: bytes) -> int:
        return self.presence.get(atom, 0).bit_count()

    def is_static(self, atom: bytes) -> bool:
        bits, window = self.presence.get(atom, 0), min(self._window, self.requests)
        return (
            bits.bit_count() >= self._options.min_hits
            and (bits & (1 << window) - 1).bit_count() >= self._options.stability_threshold * window
        )

    def is_constant(self, atom: bytes) -> bool:
        recent = (1 << min(self._window, self.requests)) - 1
        return self.presence.get(atom, 0) & recent == recent

    def see_order(self, key: bytes, order: tuple[bytes, ...]) -> list[tuple[bytes, ...]] | None:
        """The orders in which these blocks have come, once there are enough to show that the client shuffles them."""
        if key not in self.orders and len(self.orders) >= 4:
            del self.orders[next(iter(self.orders))]
        orders = self.orders.setdefault(key, [])
        if order not in orders and len(orders) < 2 * _SHUFFLES_FOR_PROOF:
            orders.append(order)
            if len(orders) >= _SHUFFLES_FOR_PROOF:
                self.outdate()
        return orders if len(orders) >= _SHUFFLES_FOR_PROOF else None


class History:
    def __init__(self, options: Options) -> None:
        self._options = options
        # Prompts seen once get the room that applications leave, at least a quarter, and never push one out.
        self._once, self._recurring = _Shelf(), _Shelf()
        self._owners: dict[bytes, dict[Family, None]] = {}

    @property
    def most_per_text(self) -> int:
        return max(1, self._options.max_fingerprints // 8)

    def observe(self, sighting: Sighting) -> tuple[Family, set[bytes]]:
        """Learn from a text. Returns its family, and the keys of the slots whose value is new."""
        family = self._family_of(sighting)
        family.catch_up(room=1)
        family.requests += 1
        presence = family.presence
        for atom in sighting.sizes:
            presence[atom] = presence.get(atom, 0) | 1
        novel = {slot.key for slot in sighting.slots if self._see_slot(family, slot)}
        static = {atom: size for atom, size in sighting.sizes.items() if family.is_static(atom)}
        family.static_size = sum(static.values())
        self._trim(family)
        self._index(family, static or sighting.sizes, sighting.slots)
        self._once.remove(family)
        (self._once if family.requests == 1 else self._recurring).put(family)
        most = self._options.max_fingerprints
        for dropped in (*self._recurring.shrink(most - most // 4), *self._once.shrink(most - self._recurring.held)):
            self._index(dropped, {}, [])
            dropped.outdate()
            dropped.presence, dropped.slots = {}, {}
        return family, novel

    def touch(self, family: Family) -> None:
        self._recurring.touch(family)

    def figures(self) -> dict[str, int]:
        counts = Counter[str](dict.fromkeys(("static", "dynamic", "unknown"), 0))
        families = [*self._once.families, *self._recurring.families]
        for family in families:
            family.catch_up()
            counts.update("static" if family.is_static(atom) else "unknown" for atom in family.presence)
            counts.update("dynamic" for slot in family.slots.values() if slot.dynamic)
        return {"families": len(families), "fingerprints": counts.total(), **counts}

    def _see_slot(self, family: Family, seen: SlotSighting) -> bool:
        slot = family.slots.get(seen.key)
        if slot is None:
            slot = family.slots[seen.key] = SlotHistory(seen.is_statement)
        slot.last_seen = family.requests
        novel = slot.see(seen.value if slot.dynamic else seen.own_value)
        if not slot.dynamic and (seen.dynamic or slot.changes >= _CHANGES_FOR_DYNAMIC):
            slot.dynamic = True
            if seen.value != seen.own_value:
                slot.see(seen.value)
            family.outdate()
        seen.dynamic = slot.dynamic
        return novel

    def _family_of(self, sighting: Sighting) -> Family:
        scope, sizes = sighting.scope, sighting.sizes
        keys = [*sizes, *(slot.key for slot in sighting.slots if slot.is_statement)]
        votes = Counter(family for key in keys for family in self._owners.get(scope + key, ()))
        total = sum(sizes.values())
        best, best_share = None, -1
        for family, _ in votes.most_common(_OWNERS):
            family.catch_up()
            if family.static_size:
                share = sum(size for atom, size in sizes.items() if family.is_static(atom))
                fits = 2 * share >= family.static_size
            else:
                share = sum(size for atom, size in sizes.items() if atom in family.presence)
                fits = share >= min(self._options.min_block_length, total // 4 + (total > 0))
            if fits and share > best_share:
                best, best_share = family, share
        if best is None:
            return Family(scope, self._options)
        return self._fork(best, sighting) or best

    def _fork(self, family: Family, sighting: Sighting) -> Family | None:
        """Applications that share only some boilerplate look like one at first. Part them when one comes back."""
        if not family.static_size:
            return None
        recurring = [atom for atom in sighting.sizes if atom in family.presence]
        own = sum(sighting.sizes[atom] for atom in recurring if not family.is_static(atom))
        in_slots = sum(s.size for s in sighting.slots if (known := family.slots.get(s.key)) and known.dynamic)
        if own - in_slots <= family.static_size or family.requests < 3:
            return None
        fork = Family(family.scope, self._options)
        fork.requests, fork.presence = 1, dict.fromkeys(recurring, 1)
        for key, slot in family.slots.items():
            if slot.is_statement and slot.dynamic:
                fork.slots[key] = SlotHistory(is_statement=True)
                fork.slots[key].dynamic = True
        return fork

    def _trim(self, family: Family) -> None:
        most = self.most_per_text
        if len(family.presence) > 2 * most:
            by_worth = sorted(family.presence.items(), key=lambda item: (item[1] & 1, item[1].bit_count(), -item[1]))
            family.presence = dict(by_worth[-most - most // 2 :])
        if len(family.slots) > max(64, len(family.presence) // 2):
            by_use = sorted(family.slots.items(), key=lambda item: (item[1].last_seen, item[1].dynamic))
            idle = [key for key, slot in by_use[: len(by_use) // 2] if slot.last_seen < family.requests]
            for key in idle:
                del family.slots[key]

    def _index(self, family: Family, sizes: dict[bytes, int], slots: Iterable[SlotSighting]) -> None:
        """Make the family findable by its longest atoms and by those at its ends."""
        atoms = list(sizes)
        if len(atoms) > _ANCHORS:
            atoms = [*atoms[:8], *atoms[-8:], *sorted(atoms, key=sizes.__getitem__)[16 - _ANCHORS :]]
        atoms = atoms or [slot.key for slot in slots if slot.is_statement]
        anchors = [family.scope + atom for atom in dict.fromkeys(atoms)]
        for anchor in family.anchors:
            owners = self._owners.get(anchor, {})
            owners.pop(family, None)
            if not owners:
                self._owners.pop(anchor, None)
        for anchor in anchors:
            owners = self._owners.setdefault(anchor, {})
            owners[family] = None
            if len(owners) > _OWNERS:
                del owners[min(owners, key=lambda owner: owner.requests > 1)]
        family.anchors = anchors


class _Shelf:
    """Families, the longest idle first, and how many fingerprints they hold between them."""

    def __init__(self) -> None:
        self.families: OrderedDict[Family, int] = OrderedDict()
        self.held = 0

    def put(self, family: Family) -> None:
        self.remove(family)
        self.families[family] = weight = 1 + len(family.presence) + sum(slot.dynamic for slot in family.slots.values())
        self.held += weight

    def shrink(self, capacity: int) -> list[Family]:
        """Returns the families that it dropped. The newest always stays."""
        dropped = []
        while self.held > capacity and len(self.families) > 1:
            dropped.append(next(iter(self.families)))
            self.remove(dropped[-1])
        return dropped

    def touch(self, family: Family) -> None:
        self.families.move_to_end(family)

    def remove(self, family: Family) -> None:
        self.held -= self.families.pop(family, 0)
