"""How much of a stored window a passage holds, and whether that is a quote."""

from collections.abc import Iterable, Iterator
from heapq import nlargest
from itertools import chain, pairwise
from typing import NamedTuple

from proxy.memory.passages import Passage
from proxy.memory.sketches import SHINGLE, SHORT, WIDTH, WINDOW, Window, letters_in, ones, sketch_of
from proxy.memory.words import fewer_than
from proxy.store.rows import Piece

RUN = 3  # fewer words in a row are chance
MOVED = 8  # words in a row that count wherever they stand
ENOUGH = 48  # words of a long piece that are a quote even if they are not most of it
SLOT = 8  # words in a template's slot, at most
EDGE_SLOT = 3  # at an end, where a longer gap is taken for a cut
DENSE = 10  # a slot for every so many words makes a template, whatever fills them
TRIES = 3  # places at which an anchor that recurs is tried


class Run(NamedTuple):
    """Words in a row that both sides have."""

    there: int  # in the window
    here: int  # in the passage
    length: int


class Overlap(NamedTuple):
    piece: Piece
    window: Window
    runs: list[Run]  # in the window's order; never empty
    start: int  # the words of the passage over which the window could lie
    end: int

    def held(self, words: int = -1) -> int:
        """The passage's words that stand for these of the window."""
        found = 0
        for there, here, length in self.runs:
            found |= (words >> there & ones(length)) << here
        return found

    def missing(self) -> tuple[int, int]:
        """How many words the window has before its first run and after its last."""
        last = self.runs[-1]
        return self.runs[0].there, self.window.length - last.there - last.length


def whole(piece: Piece, window: Window, start: int) -> Overlap:
    """For a row whose key covers all its words."""
    return Overlap(piece, window, [Run(0, start, window.length)], start, start + window.length)


def overlaps(piece: Piece, window: Window, passage: Passage) -> Iterator[Overlap]:
    """Lay the window over the passage where its anchor is."""
    anchor = window.sketch[window.anchor * WIDTH : (window.anchor + SHINGLE) * WIDTH]
    starts = [place - window.anchor for place in _places(passage.sketch, anchor)]
    best = starts if len(starts) <= TRIES else nlargest(TRIES, starts, lambda at: _likeness(window, passage, at))
    for start in best:
        if runs := _runs(window.sketch, passage.sketch, start):
            first = min(starts[0], min(run.here for run in runs) - runs[0].there)
            tail = window.length - runs[-1].there - runs[-1].length
            last = max(starts[-1] + window.length, max(run.here + run.length for run in runs) + tail)
            yield Overlap(piece, window, runs, first, last)


def quoted_words(overlap: Overlap, passage: Passage, stock: int) -> int:
    """The passage's words that quote the piece: none, unless they are most of what is neither common nor stock."""
    window = overlap.window
    held = overlap.held(~window.borrowed)
    quoted = held & ~stock
    if not (count := quoted.bit_count()):
        return 0
    own = window.length - window.borrowed.bit_count() - (held & stock).bit_count()
    places = {place for run in overlap.runs for place in range(run.here, run.here + run.length)}
    kept = [passage.words[place] for place in places]
    most_of_own = count * 2 > own
    if _is_most(kept, overlap):
        enough = most_of_own or count >= SHORT or quoted == overlap.held()
    else:
        enough = count >= (SHORT if most_of_own else ENOUGH)
    return quoted if enough and not _is_filled_otherwise(overlap, passage, kept) else 0


def _is_most(kept: list[bytes], overlap: Overlap) -> bool:
    """By words or by letters: clients cut by characters, and figures and Han text make many words of few."""
    words = len(kept) / overlap.window.length
    letters = letters_in(kept) / overlap.window.letters if words >= 0.4 and len(kept) > SHORT // 2 else 0
    # Half of a short piece may be a title or a set phrase, unless it is both of its ends.
    if fewer_than(SHORT, kept) and overlap.missing() != (0, 0):
        return words > 0.55 or letters > 0.6
    return words > 0.5 or letters > 0.5


def _places(sketch: bytes, wanted: bytes) -> Iterator[int]:
    at = sketch.find(wanted)
    while at >= 0:
        yield at // WIDTH
        at = sketch.find(wanted, at + WIDTH)


def _likeness(window: Window, passage: Passage, start: int) -> int:
    theirs = window.sketch[max(0, -start) * WIDTH :]
    ours = passage.sketch[max(0, start) * WIDTH :][: len(theirs)]
    return _difference(ours, theirs[: len(ours)]).to_bytes(len(ours)).count(0)


def _difference(one: bytes, other: bytes) -> int:
    return int.from_bytes(one) ^ int.from_bytes(other)


def _runs(window: bytes, passage: bytes, start: int) -> list[Run]:
    """Walk the window. Each run is sought in line with the last, then further on, then anywhere near."""
    low, high = max(0, start - WINDOW // 2) * WIDTH, (start + WINDOW * 2) * WIDTH
    runs: list[Run] = []
    there, shift, onward = 0, start * WIDTH, low
    while there + RUN * WIDTH <= len(window):
        wanted, here = window[there : there + RUN * WIDTH], there + shift
        if here < 0 or not passage.startswith(wanted, here):
            here = passage.find(wanted, onward, high)
        if here < 0:
            here = passage.find(wanted, low, high)
        if here < 0:
            there += WIDTH
            continue
        size = min(len(window) - there, len(passage) - here)
        unlike = _difference(window[there : there + size], passage[here : here + size]).bit_length()
        length = (size * 8 - unlike) // (8 * WIDTH)
        runs.append(Run(there // WIDTH, here // WIDTH, length))
        there, shift, onward = there + length * WIDTH, here - there, here + length * WIDTH
    return _in_place(runs) if len(runs) > 1 else runs


def _in_place(runs: list[Run]) -> list[Run]:
    """Texts on one subject share phrases. A short run counts only about where the longest leads to expect it."""
    longest = max(runs, key=lambda run: run.length)

    def is_in_place(run: Run) -> bool:
        there, here = run.there - longest.there, run.here - longest.here
        return there * here > 0 and abs(here) <= abs(there) * 3 // 2 + SLOT

    return [run for run in runs if run is longest or run.length >= MOVED or is_in_place(run)]


def _is_filled_otherwise(overlap: Overlap, passage: Passage, kept: list[bytes]) -> bool:
    """Whether this is the piece's template with other values. A cut takes words away; a template puts others in."""
    theirs, words = overlap.window.sketch, passage.words
    inner, outer = _slots(overlap, words)
    if not inner and not outer:
        return False
    if len(inner) > 1 and len(kept) <= DENSE * len(inner):
        return True

    new = [[word for word in slot if sketch_of([word]) not in theirs] for slot in inner + outer]
    if sum(any(map(_is_figure, slot)) for slot in new) > 1:
        return True

    def values(among: Iterable[bytes]) -> int:
        return sum(_is_figure(word) or word in passage.names for word in among)

    changed = values(chain(*new))
    return changed > 0 and changed * 2 >= values(chain(kept, *inner, *outer))


def _is_figure(word: bytes) -> bool:
    return word[:1].isdigit() or word[-1:].isdigit()


def _slots(overlap: Overlap, words: list[bytes]) -> tuple[list[list[bytes]], list[list[bytes]]]:
    """The passage's words that stand in place of a few of the window's: between runs, and at the piece's ends."""
    window, runs = overlap.window, overlap.runs
    inner, outer = [], []
    for one, next_one in pairwise(runs):
        theirs = window.sketch[(one.there + one.length) * WIDTH : next_one.there * WIDTH]
        ours = words[one.here + one.length : next_one.here]
        # A word that a line break has cut in two is still the same word.
        if 0 < len(theirs) <= SLOT * WIDTH and 0 < len(ours) <= SLOT and sketch_of([b"".join(ours)]) != theirs:
            inner.append(ours)
    head, tail = overlap.missing()
    if window.opens and 0 < head <= EDGE_SLOT:
        outer.append(words[max(0, runs[0].here - head) : runs[0].here])
    if window.closes and 0 < tail <= EDGE_SLOT:
        end = runs[-1].here + runs[-1].length
        outer.append(words[end : end + tail])
    return inner, outer
