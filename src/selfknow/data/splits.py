"""Split records so that no question is in two parts, and rebalance the part to train on."""

import hashlib
import math
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

from selfknow.data.records import Record, question_key, task_of
from selfknow.errors import SelfKnowError

Rebalancing = Literal["none", "downsample", "upsample"]


def split_by_question(
    records: Sequence[Record], fractions: Sequence[float], seed: int = 0
) -> list[list[int]]:
    """Ascending row indices for each of ``fractions``, which are shares of the questions.

    All rows of one normalised question stay together. The split is stratified by the question's
    majority label and its task, and every part with a share gets a question of each label when
    there are enough. Which part a question lands in does not depend on the order of the rows.
    """
    if not math.isclose(sum(fractions), 1, abs_tol=1e-6) or min(fractions) < 0:
        raise SelfKnowError(
            f"The fractions of a split must be at least 0 and add up to 1, not {list(fractions)}."
        )
    by_label = defaultdict(list)
    for draw, rows in _by_question(records, range(len(records)), seed).items():
        right, wrong = map(len, _by_label(records, rows))
        label = "ungraded" if not right + wrong else "right" if right >= wrong else "wrong"
        task = min(task_of(records[row]) for row in rows)
        by_label[label].append(((task, bool(right and wrong), draw), rows))

    parts: list[list[int]] = [[] for _ in fractions]
    owed = {part: 0.0 for part, fraction in enumerate(fractions) if fraction > 0}
    for label in sorted(by_label):
        # Dealing in order, each to the part that is owed most, spreads every stratum evenly.
        hands: dict[int, list[list[int]]] = {part: [] for part in owed}
        for _, rows in sorted(by_label[label]):
            for part in owed:
                owed[part] += fractions[part]
            neediest = max(owed, key=owed.__getitem__)
            owed[neediest] -= 1
            hands[neediest].append(rows)
        for hand in hands.values():
            fullest = max(hands.values(), key=len)
            if not hand and len(fullest) > 1:
                hand.append(fullest.pop())
        for part, hand in hands.items():
            parts[part].extend(row for rows in hand for row in rows)
    return [sorted(part) for part in parts]


def rebalance(
    records: Sequence[Record], indices: Iterable[int], method: Rebalancing, seed: int = 0
) -> list[int]:
    """Choose among ``indices`` to even out right and wrong answers. "none" keeps them all.

    The other methods drop ungraded rows, treat each task apart and return ascending indices,
    with repeats if upsampled. Where most of a task's questions have several samples, labels are
    evened out within each question, and a question with one label keeps one row (two for math).
    Otherwise they are evened out across the task; a task with one label is left whole.
    """
    if method == "none":
        return list(indices)
    by_task = defaultdict(list)
    for row in sorted(indices):
        by_task[task_of(records[row])].append(row)

    rng = random.Random(seed)
    kept: list[int] = []
    for task, rows in sorted(by_task.items()):
        questions = list(_by_question(records, rows, seed).values())
        sampled = 2 * sum(len(group) > 1 for group in questions) > len(questions)
        for group in questions if sampled else [rows]:
            few, many = sorted(_by_label(records, group), key=len)
            if not few:
                quota = 2 if task == "math" else 1
                kept += rng.sample(many, min(quota, len(many))) if sampled else many
            elif method == "downsample":
                kept += few + rng.sample(many, len(few))
            else:
                copies, rest = divmod(len(many), len(few))
                kept += many + few * copies + rng.sample(few, rest)
    return sorted(kept)


def _by_question(
    records: Sequence[Record], rows: Iterable[int], seed: int
) -> dict[bytes, list[int]]:
    """The rows of each question, under its digest, which is also its lot."""
    groups = defaultdict(list)
    for row in rows:
        key = f"{seed} {question_key(records[row])}".encode("utf-8", "surrogatepass")
        groups[hashlib.sha256(key).digest()].append(row)
    return groups


def _by_label(records: Sequence[Record], rows: list[int]) -> tuple[list[int], list[int]]:
    """The rows graded right, and the rows graded wrong."""
    graded = [row for row in rows if records[row].get("correct") is not None]
    return (
        [row for row in graded if records[row]["correct"]],
        [row for row in graded if not records[row]["correct"]],
    )
