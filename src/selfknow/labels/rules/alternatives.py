"""Gold answers that the question itself holds: "Which is larger, Mars or Venus?"."""

from selfknow.labels.rules.aliases import Phrase, content
from selfknow.labels.rules.mentions import Reading, Span
from selfknow.labels.rules.statements import is_denied
from selfknow.labels.rules.words import split_words

_LINKS = ("or", "and", "versus", "vs")
_OPPOSITES = [
    ({"larger", "bigger", "largest", "biggest", "greater"}, {"smaller", "smallest"}),
    ({"longer", "taller", "higher", "longest", "tallest", "highest"}, {"shorter", "lower"}),
    ({"older", "earlier", "oldest", "first", "1th"}, {"younger", "newer", "later", "youngest"}),
    ({"heavier", "heaviest"}, {"lighter", "lightest"}),
    ({"faster", "fastest"}, {"slower", "slowest"}),
    ({"hotter", "warmer"}, {"colder", "cooler"}),
    ({"closer", "nearer"}, {"further", "farther"}),
    ({"more"}, {"fewer", "less"}),
]


def is_picked(reading: Reading, form: Phrase, spans: list[Span]) -> bool:
    """Whether a form that the question holds is given as the answer, and not just repeated."""
    usual = reading.gold.share(form) >= 0.5  # Else it is a redirect from the question's subject.
    others = _other_options(reading, form) if usual or "or" in reading.asked_set else set()
    if not others:
        return usual and _is_volunteered(reading, form, spans)
    options = others | set(form)
    never = len(reading.words)
    ours = min((s for s, e in spans if _is_chosen(reading, s, e, options)), default=never)
    theirs = min(
        (
            i
            for other in others
            for i in reading.places.get(other, ())
            if _is_chosen(reading, i, i + 1, options) and not is_denied(reading.words, i, i + 1)
        ),
        default=never,
    )
    return theirs < ours if _is_reversed(reading) else ours < theirs


def _is_volunteered(reading: Reading, form: Phrase, spans: list[Span]) -> bool:
    """Said alone, or more often than the question says it, or in an answer's place."""
    asked = reading.asked
    starts = [i for i in range(len(asked)) if asked[i : i + len(form)] == form]
    if set(content(reading.stems)) <= set(form) or len(spans) > len(starts):
        return True
    for start, end in spans:
        before = reading.at(start - 1)
        if before in ("is", "was") and not reading.joined(end):
            return all(asked[i - 1] != before for i in starts)
        if start == 0 and reading.words[0].is_number:
            return all(i and asked[i + end : i + end + 1] != (reading.at(end),) for i in starts)
    return False


def _other_options(reading: Reading, form: Phrase) -> set[str]:
    """Words of the other options, if the question offers this form as one of several."""
    asked, words = reading.asked, split_words(reading.question)
    links = [i for i, word in enumerate(asked) if word in _LINKS and 0 < i < len(asked) - 1]
    for at in links[::-1][:8]:
        options = {at - 1, at + 1}
        for i in range(at - 1, max(at - 12, 0), -1):  # Back along "A, B, C or D".
            if words[i].opens_sentence:
                break
            if words[i].opens_clause and words[i - 1].capital == words[at - 1].capital:
                options.add(i - 1)
        for edge in list(options):  # Take in whole names.
            step = -1 if edge < at else 1
            for i in range(edge + step, edge + 4 * step, step):
                if not 0 < i < len(words) or words[max(i, i - step)].opens_clause:
                    break
                if not words[i].capital:
                    break
                options.add(i)
        named = set(content(tuple(asked[i] for i in options)))
        if set(form) & (named | set(asked[at + 1 : at + 3])):
            return named - set(form)
    return set()


def _is_chosen(reading: Reading, start: int, end: int, options: set[str]) -> bool:
    """Not when it is only listed ("of Mars and Venus") or compared with ("than Venus")."""
    floor = start - 4
    while start > floor and reading.at(start - 1) in options and reading.joined(start):
        start -= 1
    before = (reading.at(start - 2), reading.at(start - 1))
    if before[1] == "than" or before in (("compared", "to"), ("compared", "with")):
        return False
    if before[1] in _LINKS and before[0] in options:
        return False
    for i in range(end, end + 8):
        if reading.at(i) not in options or reading.words[i].opens_sentence:
            return not (reading.at(i) in _LINKS and reading.at(i + 1) in options)
    return True


def _is_reversed(reading: Reading) -> bool:
    """Whether the response says which is smaller when the question asks which is larger."""
    return any(
        asked & reading.asked_set and said & reading.new and asked.isdisjoint(reading.places)
        for one, other in _OPPOSITES
        for asked, said in ((one, other), (other, one))
    )
